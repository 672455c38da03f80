"""A table metric in one file, as a plug-in or a new module of the package would have it."""

from scipy.special import softmax
from sklearn.metrics import roc_auc_score

import dgw_interp as dgw


def auroc(subject, test):
    logits = subject.collect(subject.logits, test.images).astype(float)
    return roc_auc_score(test.labels, softmax(logits, axis=1), multi_class="ovr")


dgw.register_table_metric(
    "auroc", dgw.TableMetric("AUROC", auroc, higher_is_better=True, note="One against the rest.")
)
