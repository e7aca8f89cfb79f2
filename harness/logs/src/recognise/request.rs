//! What a line says of the request that failed.

use rdmatrace_input::{pattern, pattern::Pattern};

use crate::{Details, line::Line};

const NUMBER: &str = r"[ =:]+(0x[0-9a-f]+|\d+)\b";
const GID: &str = r"[ =]?([0-9a-f]*:[0-9a-f:.]*[0-9a-f:])";
const STATE: &str = r"(?:ibv_qps_)?(reset|init|rtr|rts|sqd|sqe|err)\b";

/// Adds the sizes, flags, states and addresses in a line to `details`.
pub fn read(line: &Line, details: &mut Details) {
    let lower = &*line.lower;
    let any: [(&str, &Pattern); 16] = [
        (
            "length_bytes",
            pattern!(r"\b(?:length|size|len)", NUMBER, r"|\b(\d+) bytes\b"),
        ),
        ("access", pattern!(r"\baccess(?:[ _]?flags?)?", NUMBER)),
        ("cqe", pattern!(r"\b(?:cqe|cq[ _]size)", NUMBER)),
        (
            "max_send_wr",
            pattern!(r"(?:tx wr|max_send_wr|wrs in the sq)", NUMBER),
        ),
        (
            "max_recv_wr",
            pattern!(r"(?:rx wr|max_recv_wr|wrs in the rq)", NUMBER),
        ),
        (
            "max_send_sge",
            pattern!(
                r"(?:tx wr:\d+ sge|max_send_sge|sges in a wr in the sq)",
                NUMBER
            ),
        ),
        (
            "max_recv_sge",
            pattern!(
                r"(?:rx wr:\d+ sge|max_recv_sge|sges in a wr in the rq)",
                NUMBER
            ),
        ),
        (
            "max_inline_data",
            pattern!(r"(?:\binl|max_inline(?:_data)?|inline to the sq)", NUMBER),
        ),
        (
            "gid_index",
            pattern!(
                r"gid[ _]?(?:index|idx)",
                NUMBER,
                r"|query_gid\([^)]*index=(\d+)"
            ),
        ),
        (
            "port",
            pattern!(r"on dev \w+:(\d+)|\bmlx\d_(?:bond_)?\d+:(\d+)\b|\bport[ =](\d{1,3})\b"),
        ),
        (
            "vendor_error",
            pattern!(r"(?:vendor[ _]err(?:or)?|\bvend|syndrom)", NUMBER),
        ),
        ("gid", pattern!(r"local ?gid", GID)),
        ("peer", pattern!(r"(?:remote ?gids?|\bdgid)", GID)),
        (
            "device",
            pattern!(
                r"on dev (\w+)|\b((?:mlx\d_(?:bond_)?|rxe|siw|irdma|bnxt_re|ionic_|efa_|erdma_|hns_)\d+|ro?cep\w+|ibp\d\w+)\b"
            ),
        ),
        ("memory", pattern!(r"\((cuda|rocm|host)\)")),
        ("link_layer", pattern!(r":\d/(roce|ib)\b")),
    ];
    for (key, pattern) in any {
        match (key, pattern.group(lower)) {
            ("memory", Some("cuda" | "rocm")) => details.set(key, "gpu"),
            ("link_layer", Some("roce")) => details.set(key, "ethernet"),
            ("link_layer", Some(_)) => details.set(key, "infiniband"),
            (_, Some(value)) => details.set(key, value),
            (_, None) => {}
        }
    }
    let states = [
        (
            "from_state",
            pattern!(r"(?:curr(?:ent)? state|from) ", STATE),
        ),
        (
            "to_state",
            pattern!(r"(?:next state|\bto|\bdci,|\bdct,) ", STATE),
        ),
    ];
    for (key, pattern) in states {
        details.set(
            key,
            &pattern
                .group(lower)
                .unwrap_or_default()
                .to_ascii_uppercase(),
        );
    }
}

/// Whether a detail has anything to do with a verb. A completion's length, for one, is noise.
pub fn concerns(key: &str, verb: Option<&str>) -> bool {
    let is = |ends: &[&str]| verb.is_some_and(|verb| ends.iter().any(|end| verb.ends_with(end)));
    match key {
        "length_bytes" | "access" | "memory" => is(&["_mr", "umem_reg"]),
        "limit_bytes" => {
            verb.is_none() || is(&["_mr", "umem_reg", "_cq", "create_qp", "_srq", "open_device"])
        }
        "gid_index" | "link_layer" => verb.is_none() || is(&["modify_qp", "_ah", "_gid"]),
        "from_state" | "to_state" => is(&["modify_qp"]),
        _ => true,
    }
}
