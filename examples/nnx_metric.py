"""StreamingAUC as a Flax NNX metric, beside Flax's own."""

import jax
from flax import nnx

import jaxauc


class AUC(nnx.Metric):
    """The AUC of one logit for each example."""

    def __init__(self):
        self.state = nnx.metrics.MetricState(jaxauc.StreamingAUC.empty())

    def reset(self):
        self.state.set_value(jaxauc.StreamingAUC.empty())

    def update(self, *, logits, labels, **_):
        self.state.set_value(self.state.get_value().update(logits, labels))

    def compute(self):
        return self.state.get_value().compute().auc


@nnx.jit
def evaluate(metrics, logits, labels):
    metrics.update(logits=logits, labels=labels)


labels = jax.random.bernoulli(jax.random.key(0), 0.2, (10, 500)).astype(int)
logits = jax.random.normal(jax.random.key(1), labels.shape) + 1.5 * labels - 1
metrics = nnx.MultiMetric(auc=AUC(), accuracy=nnx.metrics.Accuracy(threshold=0.0))
for batch in zip(logits, labels, strict=True):
    evaluate(metrics, *batch)
streamed, exact = metrics.compute()["auc"], jaxauc.auc(logits.ravel(), labels.ravel())
print(f"streamed {streamed:.4f}, exact {exact:.4f}")
