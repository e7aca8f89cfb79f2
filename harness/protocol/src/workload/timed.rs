//! The operations that benchmarks time.

/// An operation of the control path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Control {
    RegMr,
    AllocPd,
    CreateQp,
    CreateCq,
    CreateSrq,
    CreateAh,
    AllocMw,
    CreateCompChannel,
    OpenDevice,
    QpBringUp,
    CmConnect,
    ErrorPath,
    ModifyQp,
    Query,
    ModifySrq,
    ResizeCq,
    ReregMr,
    AttachMcast,
    GetCqEvent,
}

/// An operation of the data path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Verb {
    Send,
    Write,
    Read,
    Atomic,
}

/// What a benchmark times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Operation {
    Control(Control),
    Latency(Verb),
    Bandwidth(Verb),
}
