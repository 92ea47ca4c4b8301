"""Composition of the model wrappers."""

from stream.core.errors import UsageError
from stream.core.family import Family
from stream.core.model import InPlaceModel
from stream.core.timestamps import Period
lazy from stream.updaters.changepoint_annotator import ChangepointAnnotator
lazy from stream.updaters.changepoints import ChangepointModel, parse_expected_run_length
lazy from stream.updaters.discounted import DiscountedModel
lazy from stream.updaters.seasonal import SeasonalModel
lazy from stream.updaters.windowed import WindowedModel


def apply_wrappers(
    model: InPlaceModel,
    *,
    half_life: Period | None = None,
    window: Period | None = None,
    changepoints: bool | float = False,
    season: Period | None = None,
    timezone: str = "UTC",
) -> InPlaceModel:
    """`model` with these options of `stream.model` applied. An invalid combination raises `UsageError`."""
    forgetting_options = {"half_life": half_life, "window": window, "changepoints": changepoints or None}
    forgetting_names = [name for name, value in forgetting_options.items() if value is not None]
    if not isinstance(model, Family):
        name = model.options["model"]
        if half_life or window:
            raise UsageError(
                f"{name} already forgets at a rate that it learns; omit {forgetting_names[0]}, "
                "or choose a model such as normal or poisson"
            )
        if season:
            raise UsageError(f"season needs a conjugate family, and {name} is not one")
        return (
            ChangepointAnnotator.from_model(model, parse_expected_run_length(changepoints))
            if changepoints
            else model
        )
    if len(forgetting_names) > 1:
        raise UsageError(f"{' and '.join(forgetting_names)} are mutually exclusive; choose one")
    if changepoints and season:
        raise UsageError("changepoints and season can be combined only with the model auto")
    if season and window and season.is_duration and window.is_duration and window.length <= season.length:
        raise UsageError(
            f"window ({window.option_value}) must be longer than the season ({season.option_value}), "
            "or each slot is empty when it is next used"
        )
    if changepoints:
        return ChangepointModel.from_family(model, parse_expected_run_length(changepoints))
    if half_life:
        model = DiscountedModel(model, half_life)
    elif window:
        model = WindowedModel(model, window)
    return SeasonalModel.from_period(model, season, timezone) if season else model
