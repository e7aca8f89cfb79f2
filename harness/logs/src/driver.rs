//! Which driver a line is about.

use rdmatrace_input::pattern;

/// Each driver, with the ways in which its devices, modules and libraries are named.
const DRIVERS: [(&str, &[&str]); 13] = [
    ("mlx5", &["mlx5"]),
    ("mlx4", &["mlx4"]),
    ("efa", &["efa", "rdmap"]),
    ("bnxt_re", &["bnxt"]),
    ("irdma", &["irdma", "i40iw"]),
    ("rxe", &["rxe", "rdma_rxe"]),
    ("siw", &["siw"]),
    ("qedr", &["qedr"]),
    ("hns", &["hns"]),
    ("erdma", &["erdma"]),
    ("ionic", &["ionic"]),
    ("hfi1", &["hfi1"]),
    ("cxgb4", &["cxgb4", "iw_cxgb4"]),
];

/// The driver that a line in lower case names.
pub fn driver_in(lower: &str) -> Option<&'static str> {
    // Libraries name their own files and functions after mlx5, and run them on any device.
    let name = pattern!(
        r"\b(mlx[45])(?:_(?:bond_)?\d|_core|_ib\b|dv_devx|: )|",
        r"\b(efa|bnxt|irdma|i40iw|rdma_rxe|rxe|siw|qedr|hns|erdma|ionic|hfi1|iw_cxgb4|cxgb4)(?:\b|_|\d)|\b(rdmap)\d"
    )
    .group(lower)?;
    DRIVERS
        .iter()
        .find(|(_, names)| names.contains(&name))
        .map(|(driver, _)| *driver)
}
