"""A run's results, question by question: python results_in_pandas.py RUN SOURCE"""

import sys

import pandas as pd

import smtvqa

run, source = sys.argv[1:]
results = pd.DataFrame(smtvqa.evaluate(smtvqa.load(run), source).rows)

print(f"accuracy: {results['correct'].mean():.1%}\n")
print(results.groupby("type")["correct"].agg(["mean", "size"]), end="\n\n")
print("The most confident mistakes:")
mistakes = results[results["correct"] < 1].nlargest(5, "confidence")
print(mistakes[["question", "answer", "truth", "confidence"]].to_string(index=False))
