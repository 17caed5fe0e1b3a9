"""What the hub's errors mean to a user."""

from runner.redaction import redact, secrets_pattern
from vidbench.errors import HubUnreachable, Refusal, nearest
from vidbench.settings.catalogue import catalogue


def hub_refusal(model_id: str, revision: str, error: Exception, file: str = "") -> Refusal:
    from huggingface_hub import errors  # Late, because it is slow and most runs never ask the hub.

    # A file that is not in the cache hides why the hub did not give it.
    causes = (error, error.__cause__)
    if any(isinstance(cause, errors.GatedRepoError) for cause in causes):
        return Refusal(f"{model_id} is gated. Accept its terms on the hub, then run `hf auth login`.")
    if isinstance(error, errors.RevisionNotFoundError):
        return Refusal(f"{model_id} has no revision {revision!r}. Give a branch, a tag or a commit of it.")
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        others = [model.model_id for model in catalogue().values() if model.model_id != model_id]
        hint = nearest(model_id, others, "Check the name.")
        return Refusal(
            f"{model_id} is no folder, and the hub has no such repository. {hint} A private one needs `hf auth login`."
        )
    if isinstance(error, errors.RemoteEntryNotFoundError) and file:
        return Refusal(f"{model_id} has no file {file}.")
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return Refusal(
            f"{model_id} is no whole diffusers pipeline. Its publisher may have one that ends in -Diffusers."
        )
    if isinstance(error, errors.LocalEntryNotFoundError | errors.OfflineModeIsEnabled):
        cause = "it is offline or cannot be reached, and the files are not in the cache"
    else:
        cause = redact(str(error).strip().partition("\n")[0], secrets_pattern()) or type(error).__name__
    return HubUnreachable(f"The hub did not give {model_id} ({cause}). Check the network, or give a folder.")
