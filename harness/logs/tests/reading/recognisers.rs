//! Recognisers that are data.

use rdmalab_logs::{
    Reader, Standing, candidates,
    recogniser::{File, Recogniser},
};

use crate::summary;

fn with(file: &str) -> Result<Reader, String> {
    let mut reader = Reader::default();
    for rule in toml::from_str::<File<Recogniser>>(file).unwrap().lines {
        reader.add_recogniser(rule)?;
    }
    Ok(reader)
}

const OWN: &str = r#"
version = 1
[[line]]
words = ["pin pool"]
pattern = 'pin pool is dry, code (?P<errno>\d+)'
verb = "reg_mr"
suggests = ["map_count_limit"]
why = "the pool maps each buffer"
examples = ["pin pool is dry, code 12"]
"#;

#[test]
fn every_built_in_one_matches_its_examples() {
    with(include_str!("../../recognisers.toml")).unwrap();
}

#[test]
fn a_users_own_gives_the_failure_and_its_cause() {
    let mut reader = with(OWN).unwrap();
    let log = &b"step 4\nstore: pin pool is dry, code 12\n"[..];
    reader.stream("log", log).unwrap();
    let diagnosis = reader.finish().unwrap();
    assert_eq!(summary(&diagnosis), "reg_mr ENOMEM");
    let best = &candidates(&diagnosis.failures[0], None)[0];
    assert_eq!(
        (best.cause.name, best.standing),
        ("map_count_limit", Standing::Likely)
    );
}

#[test]
fn a_faulty_one_is_refused_with_its_cause() {
    for (from, to, complaint) in [
        ("\"reg_mr", "\"reg_mrs", "unknown verb `reg_mrs`"),
        ("map_count_limit", "bad_luck", "unknown cause `bad_luck`"),
        ("code 12", "code x", "does not match"),
        ("?P<errno>", "?P<colour>", "unknown detail `colour`"),
        ("why =", "note =", "needs a `why`"),
        ("d+)", "d+", "unclosed group"),
    ] {
        let refusal = with(&OWN.replace(from, to)).err().unwrap();
        assert!(refusal.contains(complaint), "{refusal}");
    }
}
