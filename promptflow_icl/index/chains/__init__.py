"""Chain search: a fitted linear model that ranks passages for questions of several hops.

weights.json holds a weight for each feature in features.py, and for the reranker's opinion.
benchmarks/fit_chains.py fitted them, with all-MiniLM-L6-v2 and ms-marco-MiniLM-L6-v2, on:

- HotpotQA's dev questions 201 to 490, and questions from 2Wiki's and MuSiQue's training sets;
- some of each of those again, with the passages' titles removed;
- questions on the first 16 articles of XQuAD, in English and in Chinese;
- the last turns of MTRAG's conversations.

None of that text has hyperlinks. tests/index/chains/test_recall.py holds the weights to a floor on
other questions. After a change to a feature, fit them again.
"""
