"""One pipeline in three libraries. Arguments: pandas, polars or pyarrow; then leak, or big_join."""

import importlib
import sys
import time

import numpy as np

name, fault = sys.argv[1], "".join(sys.argv[2:])
library = importlib.import_module(name)
rows = np.arange(100_000)
columns = {"shop": rows % 100, "price": rows / 7}


def with_pandas():
    sales = library.DataFrame(columns)
    if fault == "big_join":
        sales = sales.merge(sales, on="shop")  # pandas joins
    taxed = sales["price"] * 1.2  # pandas leaks
    return taxed, taxed.groupby(sales["shop"]).sum().max()


def with_polars():
    sales = library.DataFrame(columns)
    if fault == "big_join":
        sales = sales.join(sales, on="shop")  # polars joins
    taxed = sales["price"] * 1.2  # polars leaks
    return taxed, sales.with_columns(taxed).group_by("shop").sum()["price"].max()


def with_pyarrow():
    from pyarrow import compute

    sales = library.table(columns)
    if fault == "big_join":
        sales = sales.join(sales, "shop", right_suffix="_other")  # pyarrow joins
    taxed = compute.multiply(sales["price"], 1.2)  # pyarrow leaks
    totals = sales.append_column("taxed", taxed).group_by("shop").aggregate([("taxed", "sum")])
    return taxed, compute.max(totals["taxed_sum"]).as_py()


days = []
for _ in range(1500 if fault else 20):
    taxed, best = globals()[f"with_{name}"]()
    if fault == "leak":
        days.append(taxed)
    time.sleep(0.01)
print("result", round(best))
