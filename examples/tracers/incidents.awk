# Turns the returns of kernel functions into the incidents that rdmalab scores.
# Each input line is "THREAD NANOSECONDS FUNCTION VALUE", innermost function first.

BEGIN {
    count = split("1 EPERM 2 ENOENT 4 EINTR 5 EIO 6 ENXIO 7 E2BIG 9 EBADF 11 EAGAIN 12 ENOMEM 13 EACCES " \
        "14 EFAULT 16 EBUSY 17 EEXIST 19 ENODEV 22 EINVAL 24 EMFILE 28 ENOSPC 34 ERANGE 61 ENODATA " \
        "75 EOVERFLOW 93 EPROTONOSUPPORT 95 EOPNOTSUPP 98 EADDRINUSE 99 EADDRNOTAVAIL " \
        "101 ENETUNREACH 110 ETIMEDOUT 113 EHOSTUNREACH 512 ERESTARTSYS", words)
    for (i = 1; i < count; i += 2) errno_name[-words[i]] = words[i + 1]

    # The functions whose names are not their verbs'.
    count = split("GET_CONTEXT open_device ASYNC_EVENT_ALLOC open_device get_context open_device " \
        "open open_device QUERY_PORT query_port QUERY_GID_ENTRY query_gid " \
        "comp_event_read get_cq_event async_event_read get_async_event " \
        "uverbs_free_pd dealloc_pd uverbs_free_mr dereg_mr uverbs_free_mw dealloc_mw " \
        "uverbs_free_ah destroy_ah uverbs_free_cq destroy_cq uverbs_free_qp destroy_qp " \
        "uverbs_free_srq destroy_srq ucma_open rdma_create_event_channel ucma_bind rdma_bind_addr " \
        "ucma_get_event rdma_get_cm_event", words)
    for (i = 1; i < count; i += 2) verb_named[words[i]] = words[i + 1]
}

# A return hook does not see the request, so the verb comes from the handler that failed.
function verb_of(name, parts) {
    if (name ~ /^ib_uverbs_(ioctl|write|cmd_verbs)$|INVOKE_WRITE$|^ucma_write$/) return ""
    if (name in verb_named) return verb_named[name]
    if (sub(/^ucma_/, "rdma_", name)) return name
    if (!sub(/^ib_uverbs_(handler_UVERBS_METHOD_|ex_)?/, "", name)) return ""
    if (name in verb_named) return verb_named[name]
    return name ~ /^[A-Z]/ && split(tolower(name), parts, "_") == 2 ? parts[2] "_" parts[1] : name
}

$1 == "ready" {
    print "{\"type\":\"ready\"}"
    fflush()
    next
}

NF == 4 {
    thread = $1
    name = $3
    value = $4
    sub(/\..*/, "", name)
    if (value < 0 && value > -4096) {
        # The origin is the first of the last run of functions that returned this errno.
        if (value != last[thread]) origin[thread] = name
        last[thread] = value
        if (verb_of(name) != "") verb[thread] = verb_of(name)
    }
    if (name !~ /^(ib_uverbs_(ioctl|write|mmap|open|comp_event_read|async_event_read)|ucma_(write|open))$/) next
    if (value in errno_name) {
        errno = errno_name[value]
        # libibverbs tests for ioctls with an empty one, scans the GIDs, and polls for events.
        benign = (errno == "ENOSPC" && origin[thread] ~ /INVOKE_WRITE$/) ||
            (errno == "ENODATA" && verb[thread] == "query_gid") ||
            (errno ~ /^(EAGAIN|ERESTARTSYS|EIO)$/ && verb[thread] ~ /get_.*event$/)
        printf "{\"type\":\"incident\",\"verb\":\"%s\",\"errno\":\"%s\",\"origin\":\"%s\",\"benign\":%s,",
            verb[thread] == "" ? "unknown" : verb[thread], errno, origin[thread], benign ? "true" : "false"
        printf "\"tid\":%s,\"first_ns\":%s,\"last_ns\":%s}\n", thread, $2, $2
        fflush()
    }
    delete last[thread]
    delete verb[thread]
}
