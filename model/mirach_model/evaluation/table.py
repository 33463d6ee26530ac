"""An evaluation as lines of text."""

from collections.abc import Iterator

from mirach_model.evaluation.run import Evaluation


def lines(result: Evaluation) -> Iterator[str]:
    width, fit = max(len(each.name) for each in result.rankings), result.calibration
    yield f"{'':<{width}}  recall@10  recall@100  NDCG@10  NDCG@100  FLOPs a pair"
    for each in result.rankings:
        yield (
            f"{each.name:<{width}}  {each.recall_10:>9.3f}  {each.recall_100:>10.3f}"
            f"  {each.ndcg_10:>7.3f}  {each.ndcg_100:>8.3f}  {each.flops_per_pair:>12,}"
        )
    yield f"\n{result.requests:,} held-out clicks, {result.ads:,} ads; recalls are ±{margin(result):.3f}."
    yield f"INT8 keeps {result.int8_kept:.1%} of the float top 100."
    yield (
        f"{fit.predicted:,.0f} clicks predicted and {fit.clicks:,.0f} seen (±{fit.error:.0%}),"
        f" {'on held-out impressions' if result.has_impressions else 'among the ads served'}."
    )
    yield (
        "Use of the experts: "
        + ", ".join(f"{name} {use:.0%}" for name, use in result.expert_use.items())
        + "."
    )


def margin(result: Evaluation) -> float:
    """Two standard errors, of the widest recall. Two more hits and misses keep it honest on few clicks."""
    count = result.requests + 4
    recalls = [(each * result.requests + 2) / count for row in result.rankings for each in row.recalls]
    return 2 * max(each * (1 - each) / count for each in recalls) ** 0.5
