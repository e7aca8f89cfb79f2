//! A short way to write the evidence of a record.

/// `evidence! { limit_bytes: 65536 }`
macro_rules! evidence {
    ($($name:ident: $value:expr),* $(,)?) => {
        rdmatrace_model::record::Evidence::from([$((stringify!($name).into(), $value.into())),*])
    };
}

pub(crate) use evidence;
