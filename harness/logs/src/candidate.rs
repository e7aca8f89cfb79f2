//! The causes that a failure could have, best first.

use rdmatrace_model::cause::Cause::{self, *};
use serde::Serialize;

use crate::{Bundle, Failure, Kind, Standing, evidence};

/// Among causes that the input cannot tell apart, the commoner go first. The order is a judgement
/// from public reports, not a measurement.
const COMMONEST: [Cause; 20] = [
    MemlockLimit,
    SilentNeighbour,
    EmptyGidSlot,
    DeviceLimit,
    InaccessibleBuffer,
    ReadOnlyBuffer,
    PeerGidEmpty,
    DevicePermissions,
    NoRoute,
    MissingGrh,
    GidFamilyMismatch,
    HoleInBuffer,
    AddressNotRdma,
    PeerGone,
    RankFailedElsewhere,
    FabricDrops,
    DriverNotLoaded,
    ProviderMissing,
    PeerMemoryMissing,
    RegionTooLarge,
];

/// Each of these leaves a sign in a log, so it is offered only with one.
const ONLY_WITH_A_SIGN: [Cause; 7] = [
    ProviderAbiMismatch,
    ModuleVersionMismatch,
    LibraryMissing,
    KernelCrash,
    KernelWarning,
    KernelHang,
    RailsNotConnected,
];

/// One possible cause of a failure.
#[derive(Clone, Debug, Serialize)]
pub struct Candidate {
    pub cause: Cause,
    pub standing: Standing,
    /// What in the input decided its standing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
    /// What tells it from the others.
    pub check: &'static str,
    pub remedy: &'static str,
}

impl Candidate {
    fn new(cause: Cause, standing: Standing, why: Option<String>) -> Self {
        Self {
            cause,
            standing,
            why,
            check: cause.confirm,
            remedy: cause.remedy,
        }
    }
}

fn can_give(cause: Cause, failure: &Failure) -> bool {
    let symptom = &failure.symptom;
    if let Some(report) = symptom.report().or(failure.kind.name()) {
        let fits = |errno: rdmatrace_model::errno::Errno| {
            cause.errnos.is_empty() || cause.errnos.contains(&errno.0)
        };
        return cause.shows_in.contains(&report) && symptom.errno.is_none_or(fits);
    }
    let is_its_errno = symptom
        .errno
        .is_none_or(|errno| cause.errnos.contains(&errno.0));
    let is_its_verb = failure
        .plain_verb()
        .is_none_or(|verb| cause.shows_in.contains(&verb));
    !cause.errnos.is_empty() && is_its_errno && is_its_verb
}

/// Where the device is not known, only the commonest of one driver's causes is worth a check.
fn suits_the_device(cause: Cause, failure: &Failure, bundle: Option<&Bundle>) -> bool {
    let Some(wanted) = cause.driver() else {
        return true;
    };
    let devices = bundle
        .map(|bundle| bundle.devices(&failure.details))
        .unwrap_or_default();
    let drivers = Vec::from_iter(
        devices
            .iter()
            .filter_map(|device| crate::driver::driver_in(&device.name)),
    );
    match failure.driver {
        Some(driver) => driver == wanted,
        None if drivers.is_empty() => cause == FirmwareRefused,
        None => drivers.contains(&wanted),
    }
}

/// The one command whose output would tell the cause. Absent if the input has decided it.
pub fn deciding_command(failure: &Failure, candidates: &[Candidate]) -> Option<&'static str> {
    let is_supported =
        |one: &&Candidate| one.standing <= Standing::Likely && one.cause != DriverError;
    let is_decided =
        candidates.iter().filter(is_supported).count() == 1 && failure.kind != Kind::Timeout;
    (!is_decided).then_some(match failure.kind {
        Kind::Call if failure.trace.is_some() => "rdmatrace bundle --pid PID",
        Kind::Call => "sudo rdmatrace bundle -o bundle.jsonl -- THE_JOBS_COMMAND",
        Kind::NoDevice => "rdmatrace bundle    # inside the job or its container",
        Kind::Completion | Kind::Timeout => "rdmalab repro LOGS_AND_DMESG_OF_EVERY_HOST",
        Kind::Event | Kind::Kernel => "sudo dmesg -T    # on both hosts",
    })
}

/// Ranks a failure's possible causes, best first. At least one of them is not ruled out.
pub fn candidates(failure: &Failure, bundle: Option<&Bundle>) -> Vec<Candidate> {
    let only = |cause, standing, why: &str| vec![Candidate::new(cause, standing, Some(why.into()))];
    let refused = failure.details.number("syndrome").is_some() && failure.kind == Kind::Call;
    match failure.trace.as_ref().map(|trace| trace.cause) {
        Some(Some(cause)) => {
            return only(
                cause,
                Standing::Proven,
                "the tracer captured the deciding values",
            );
        }
        _ if refused => {
            return only(
                FirmwareRefused,
                Standing::Proven,
                "the firmware gave a syndrome",
            );
        }
        Some(None) => {
            return only(
                DriverError,
                Standing::Likely,
                "the tracer found no sign of a known cause",
            );
        }
        None => {}
    }
    let fitting = Cause::all()
        .filter(|&cause| can_give(cause, failure) || evidence::firmware_could(cause, failure))
        .filter(|&cause| suits_the_device(cause, failure, bundle));
    let mut all: Vec<_> = fitting
        .map(|cause| match evidence::weigh(cause, failure, bundle) {
            Some((standing, why)) => Candidate::new(cause, standing, Some(why)),
            None => Candidate::new(cause, Standing::Possible, None),
        })
        .collect();
    // A message that names its cause leaves no room for the causes of a silent absence.
    let is_named =
        failure.kind.name().is_some() && all.iter().any(|one| one.standing == Standing::Likely);
    let needs_a_sign = |cause| {
        is_named
            || ONLY_WITH_A_SIGN.contains(&cause)
            || (failure.kind, cause) == (Kind::NoDevice, PeerMemoryMissing)
    };
    all.retain(|one| one.standing == Standing::Likely || !needs_a_sign(one.cause));
    if all
        .iter()
        .all(|candidate| candidate.standing > Standing::Possible)
    {
        all.extend(only(DriverError, Standing::Possible, "no known cause fits"));
    }
    let rarity = |name| {
        COMMONEST
            .iter()
            .position(|common| *common == name)
            .unwrap_or(COMMONEST.len())
    };
    all.sort_by_key(|candidate| (candidate.standing, rarity(candidate.cause)));
    all
}
