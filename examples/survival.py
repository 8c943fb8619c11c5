"""Which genes foretell the spread of breast cancer, and for how long?"""

import numpy as np
from sksurv.datasets import load_breast_cancer

import jaxauc

patients, outcome = load_breast_cancer()
patients = patients.assign(metastasis=outcome["e.tdm"], years=outcome["t.tdm"] / 365.25)
genes = [name for name in patients if name.startswith("X")]

# Harrell's C over the whole of follow-up. Pairs are compared within an oestrogen receptor status.
overall = jaxauc.screen(patients, "metastasis", time="years", markers=genes, strata="er")
best = overall.top(3)
print(best)

over_time = jaxauc.screen(
    patients,
    "metastasis",
    time="years",
    horizon=np.arange(2, 15),
    markers=best.marker,
    lower=best.marker[best.auc < 0.5],
)
print(over_time.filter(np.isin(over_time.horizon, [5, 10])))
jaxauc.plot.auc_over_time(over_time).figure.savefig("auc_over_time.png", dpi=110)
print("Saved auc_over_time.png")
