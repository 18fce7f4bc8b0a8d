# How many processors this process can keep busy without taking them from another.


def usable_cpus(root=""):
    """Its own CPUs, within its container's quota, shared among the ranks on this machine."""
    own, local = cpus_of(0), os.environ.get("LOCAL_WORLD_SIZE", "")
    ranks = max(int(local), 1) if local.isdecimal() else 1
    # A rank may be pinned to its share already, so the launcher's CPUs are what is divided.
    shared = min([max(own, cpus_of(os.getppid()))] + cpu_quotas(root))
    return max(min(own, shared // ranks), 1)


cdef object cpus_of(process):
    try:
        return len(os.sched_getaffinity(process))
    except (AttributeError, OSError):  # macOS and Windows have no such call
        return os.cpu_count() or 1


cdef list cpu_quotas(root):
    """The quota, in whole CPUs, of each control group around this process, version 1 or 2."""
    quotas = []
    for line in read_words(f"{root}/proc/self/cgroup", "\n"):
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mount, names = "", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, names = "/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # In a container the group's own folder is often mounted as the top, so all levels count.
        parts = group.rstrip("/").split("/")
        for depth in range(1, len(parts) + 1):
            folder = f"{root}/sys/fs/cgroup{mount}{'/'.join(parts[:depth])}"
            words = [word for name in names for word in read_words(f"{folder}/{name}", None)]
            try:
                quota, period = map(int, words)
            except ValueError:  # no such files, or "max" for no limit
                continue
            if quota > 0 and period > 0:
                quotas.append((quota + period - 1) // period)
    return quotas


cdef list read_words(path, separator):
    try:
        with open(path, errors="surrogateescape") as file:
            return [word for word in file.read().split(separator) if word]
    except OSError:
        return []
