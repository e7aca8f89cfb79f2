//! A tracer's records, as a user's script would read them.

use serde_json::Value;

/// The lines that are JSON.
#[derive(Debug)]
pub struct Records(pub Vec<Value>);

impl Records {
    pub fn parse(text: &str) -> Self {
        Self(
            text.lines()
                .filter_map(|line| serde_json::from_str(line).ok())
                .filter(Value::is_object)
                .collect(),
        )
    }

    pub fn of_type<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        self.0.iter().filter(move |record| record["type"] == kind)
    }

    pub fn has(&self, condition: impl Fn(&Value) -> bool) -> bool {
        self.0.iter().any(condition)
    }

    /// The incidents that are not benign.
    pub fn failures(&self) -> impl Iterator<Item = &Value> {
        self.of_type("incident")
            .filter(|incident| incident["benign"] != true)
    }

    /// How many failed calls those hold.
    pub fn reported(&self) -> u64 {
        count(self.failures())
    }

    /// The same for those that meet a condition.
    pub fn reported_where(&self, condition: impl Fn(&Value) -> bool) -> u64 {
        count(self.failures().filter(|incident| condition(incident)))
    }

    /// Every record that would trouble an operator.
    pub fn alarms(&self) -> Vec<&Value> {
        let is_alarm = |record: &&Value| match text(&record["type"]) {
            "incident" | "event" => record["benign"] != true,
            kind => kind == "mismatch" || kind == "lost",
        };
        self.0.iter().filter(is_alarm).collect()
    }

    /// The benign incidents, with those that were folded into them.
    pub fn probes(&self) -> impl Iterator<Item = &Value> {
        let benign = self
            .of_type("incident")
            .filter(|incident| incident["benign"] == true);
        benign.flat_map(|incident| items(&incident["also"]).chain([incident]))
    }
}

/// The sum of these records' counts.
pub fn count<'a>(records: impl Iterator<Item = &'a Value>) -> u64 {
    records
        .map(|record| record["count"].as_u64().unwrap())
        .sum()
}

/// The items of a list. One that is absent has none.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The text of a string. Anything else is empty.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The values at these paths, such as `"verb first/cause"`, with a space between them.
pub fn fields(value: &Value, paths: &str) -> String {
    let field = |path| match value.pointer(&format!("/{path}")).unwrap_or(&Value::Null) {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    Vec::from_iter(paths.split(' ').map(field)).join(" ")
}

/// The same for each value, sorted.
pub fn each<'a>(values: impl IntoIterator<Item = &'a Value>, paths: &str) -> Vec<String> {
    let mut all = Vec::from_iter(values.into_iter().map(|value| fields(value, paths)));
    all.sort();
    all
}

/// The same, without repeats.
pub fn distinct<'a>(values: impl IntoIterator<Item = &'a Value>, paths: &str) -> Vec<String> {
    let mut all = each(values, paths);
    all.dedup();
    all
}
