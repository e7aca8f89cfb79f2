//! A scenario file's `[[expect]]` tables.

use rdmalab_protocol::{
    Expect, Result, Site, did_you_mean,
    input::{Located, Maybe, Source},
    parse_errno,
};
use rdmatrace_model::completion as names;

use super::format::{ExpectTable, Word, Words};

/// What a scenario runs, which decides what can be expected of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Runs {
    Workload,
    Command,
    Client,
}

pub(crate) fn expect(
    source: &Source,
    table: &Located<ExpectTable>,
    injects: bool,
    runs: Runs,
) -> Result<Expect> {
    let functions = |words: &Maybe<Words>| match words {
        Some(words) => source.check(words, |words| {
            words.each(|word| Ok(word.parse::<Site>()?.function))
        }),
        None => Ok(Vec::new()),
    };
    let errno = table.errno.as_ref();
    let errno = errno.map(|word| source.check(word, |word| parse_errno(&word.text())));
    let verb =
        (table.verb.as_ref()).map(|verb| source.check(verb, |name| rdmalab_protocol::verb(name)));
    let expect = Expect {
        verb: verb.transpose()?,
        errno: errno.transpose()?,
        count: table.count,
        origins: functions(&table.origin)?,
        callers: functions(&table.callers)?,
        cause: table.cause.clone(),
        benign: table.benign,
        mismatch: table.mismatch,
        absorbed: table.absorbed,
        unseen: table.unseen,
        report: report(source, table)?,
        exit_code: table.exit_code,
        cured: false,
        providers: table.providers.clone(),
        source: source.place(table.span()),
    };
    let out_of_place = match runs {
        Runs::Workload => expect.exit_code.map(|_| "`exit_code` needs a `command`"),
        _ if expect.benign || expect.mismatch.is_some() || !expect.callers.is_empty() => {
            Some("`benign`, `callers` and `mismatch` need a built-in workload")
        }
        Runs::Command => None,
        Runs::Client => (expect.count.is_some() || expect.unseen || expect.exit_code.is_some())
            .then_some(
                "`count`, `unseen` and `exit_code` do not describe a client's first failure",
            ),
    };
    match out_of_place.or(contradiction(&expect, injects)) {
        Some(why) => Err(source.error(table.span(), why)),
        None => Ok(expect),
    }
}

fn report(source: &Source, table: &ExpectTable) -> Result<Option<String>> {
    fn known(
        word: &str,
        prefix: &str,
        names: impl Iterator<Item = &'static str> + Clone,
    ) -> Result<String, String> {
        let upper = word.to_ascii_uppercase().replace("RDMA_CM_EVENT_", "CM_");
        let name = upper.strip_prefix(prefix).unwrap_or(&upper);
        match names.clone().any(|known| known == name) {
            true => Ok(name.into()),
            false => Err(format!(
                "`{word}` is not a known completion status or event{}",
                did_you_mean(name, names)
            )),
        }
    }
    let status = |word: &Word| {
        let numbered = word.text().parse().ok().and_then(names::status);
        numbered.map_or_else(
            || known(&word.text(), "IBV_WC_", names::statuses()),
            |name| Ok(name.into()),
        )
    };
    match (&table.wc_status, &table.event) {
        (Some(_), Some(event)) => Err(source.error(
            event.span(),
            "these keys describe different outcomes: give each an [[expect]] of its own",
        )),
        (Some(word), None) => source.check(word, status).map(Some),
        (None, Some(word)) => source
            .check(word, |word| {
                known(
                    word,
                    "IBV_EVENT_",
                    names::events().chain(names::NOTICES.map(|notice| notice.1)),
                )
            })
            .map(Some),
        (None, None) => Ok(None),
    }
}

/// Refuses keys that nothing would check.
fn contradiction(expect: &Expect, injects: bool) -> Option<&'static str> {
    let explains =
        (expect.cause.is_some() && expect.report.is_none()) || !expect.callers.is_empty();
    let of_calls = explains || expect.errno.is_some() || expect.count.is_some() || expect.benign;
    let placed = !expect.origins.is_empty();
    let any = of_calls || placed || expect.verb.is_some() || expect.mismatch.is_some();
    let alone = [
        expect.absorbed,
        expect.report.is_some(),
        expect.exit_code.is_some(),
    ];
    let kinds = alone
        .into_iter()
        .chain([any])
        .filter(|&given| given)
        .count();
    [
        (kinds == 0, "this expects nothing"),
        (
            kinds > 1 && expect.absorbed,
            "`absorbed` takes no other key",
        ),
        (
            kinds > 1,
            "`wc_status`, `event` and `exit_code` take no other key, but for the `cause` of the first two",
        ),
        (
            expect.unseen && (expect.verb.is_none() || explains || placed || injects),
            "`unseen` needs a `verb`, and takes no `cause`, `origin` or fault",
        ),
        (expect.absorbed && !injects, "`absorbed` needs a fault"),
        (
            expect.mismatch.is_some() && of_calls,
            "`mismatch` takes only `verb` and `origin`",
        ),
        (
            expect.benign && (explains || placed),
            "`benign` takes only `verb`, `errno` and `count`",
        ),
        (
            expect.benign && injects,
            "an injected fault is never `benign`",
        ),
        (
            !expect.callers.is_empty() && (injects || !placed),
            "`callers` goes with the `origin` of a natural failure",
        ),
    ]
    .into_iter()
    .find_map(|(wrong, why)| wrong.then_some(why))
}
