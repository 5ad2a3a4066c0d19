"""`jaxdial download`."""

from jaxdial.data import sources


def download(name: str, /) -> None:
    """Fetch a data set into $JAXDIAL_DATA, or else the user's cache folder.

    A busy or broken connection is tried again. What has arrived is kept for the next call.

    Args:
        name: The data set that `jaxdial list` names for a task.
    """
    if name not in sources.SOURCES:
        from jaxdial.api.tasks import TASKS

        if name in TASKS and TASKS[name].data is None:
            return print(f"{name} is built in; there is nothing to download")
    source = sources.source(name)
    print(f"{source.credit}\nLicence: {source.licence}", flush=True)
    print(f"Checked and ready in {sources.download(name)}")
