"""What the sources file says of a clean-up."""

from typing import Self

from pydantic import Field, model_validator

from ebbtide.sources.options import Section, SourceOptions


class CleanUpOptions(Section):
    """When and how finished runs are deleted from the engine's database."""

    after_days: float = Field(ge=0, le=36_500)
    lose_fields: bool = False
    batch_runs: int = Field(100, ge=1, le=1000)
    lock_timeout_seconds: float = Field(0.5, ge=0.001, le=30)
    interval_seconds: float = Field(300, ge=0.05, le=86_400)


class CleanedOptions(SourceOptions):
    """The options of any kind that has a clean-up."""

    max_run_mb: float = Field(64, gt=0, le=900)
    clean_up: CleanUpOptions | None = None

    @model_validator(mode="after")
    def _check_consent(self) -> Self:
        if self.clean_up and (self.drop_fields or self.hash_fields) and not self.clean_up.lose_fields:
            raise ValueError(
                "`clean_up` would delete the only copy of the fields in `drop_fields` and `hash_fields`; "
                "to agree to that, add `lose_fields: true` to `clean_up`"
            )
        return self
