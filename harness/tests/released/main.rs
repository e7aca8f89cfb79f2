//! What each release saved and promised still holds. `save` made the files, with the programs of
//! the commit that names their folder.

use std::path::Path;

use rdmalab_protocol::{Observer, read_observations};
use serde_json::Value;

/// A module that runs these tests on the files of one release.
macro_rules! release {
    ($name:ident, $commit:literal, $($tests:ident)*) => {
        #[path = ""]
        #[allow(clippy::duplicate_mod, reason = "the same tests read each release's files")]
        mod $name {
            use std::{fs, path::{Path, PathBuf}};

            $(mod $tests;)*

            fn saved(name: &str) -> PathBuf {
                let tests = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released");
                tests.join($commit).join(name)
            }

            fn word(name: &str) -> String {
                saved(name).display().to_string()
            }

            fn text(name: &str) -> String {
                fs::read_to_string(saved(name)).unwrap()
            }

            fn json(name: &str) -> serde_json::Value {
                serde_json::from_str(&text(name)).unwrap()
            }

            /// The exit code of the command that wrote this folder.
            fn exit_code(name: &str) -> i32 {
                let codes = text("exit-codes");
                let code = |line: &str| line.strip_prefix(name)?.trim().parse().ok();
                codes.lines().find_map(code).unwrap()
            }
        }
    };
}

release!(first, "9b6f383", formats judges);
// Its flags, fields and metrics include those of the first.
release!(second, "094293b", formats judges interface later);

fn observe<O: Observer>(folder: &Path, mut observer: O) -> O {
    for observation in read_observations(&folder.join(O::FILE)).unwrap() {
        observer.observe(observation);
    }
    observer
}

/// `new` may have more fields than `old`, and nothing else may differ.
#[track_caller]
fn assert_holds(new: &Value, old: &Value, place: &str) {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            for (key, value) in old {
                let place = format!("{place}.{key}");
                assert!(new.contains_key(key), "{place} is gone");
                assert_holds(&new[key], value, &place);
            }
        }
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
            (new.iter().zip(old)).for_each(|(new, old)| assert_holds(new, old, place));
        }
        // Reading a float from JSON can change its last digit.
        (Value::Number(new), Value::Number(old)) if old.is_f64() => {
            let (new, old) = (new.as_f64().unwrap(), old.as_f64().unwrap());
            assert!(
                (new - old).abs() <= 1e-9 * old.abs(),
                "{place}: {new}, not {old}"
            );
        }
        _ => assert_eq!(new, old, "{place}"),
    }
}
