"""Telling a full disk, which stops a whole study, from the failure of one cell."""

import errno


def disk_is_full(error: BaseException | None) -> bool:
    if error is None:
        return False
    return (isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)) or disk_is_full(error.__cause__)
