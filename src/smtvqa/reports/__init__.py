"""`report`: one page on how runs trained, how they score, where they fail and what they learned."""
