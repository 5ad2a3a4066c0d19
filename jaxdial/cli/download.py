"""`jaxdial download`."""

from jaxdial.data import sources


def download(name: str, /) -> None:
    """Fetch a data set into $JAXDIAL_DATA, or else the user's cache folder.

    Args:
        name: The data set that `jaxdial list` names for a task.
    """
    source = sources.source(name)
    print(f"{source.credit}\nLicence: {source.licence}", flush=True)
    print(f"Checked and ready in {sources.download(name)}")
