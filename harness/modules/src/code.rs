//! Reads how each function fails, and who jumps to it, from the modules' machine code.

use rdmalab_protocol::{CodeFacts, FailureStyle};
use rdmatrace_kmod::{
    body::Body,
    failures::{self, Convention},
    module::Reference,
    stack::{FunctionId, Stack},
    survey::Survey,
};
use rdmatrace_model::symbol::plain_name;

const FTRACE_CALL: &str = "__fentry__";

/// Reads it from the modules.
pub(crate) fn of(stack: &Stack) -> CodeFacts {
    let survey = Survey::of(stack);
    let mut code = CodeFacts::default();
    for module in &stack.modules {
        code.lacks_btf |= !module.is_built_in() && module.section_bytes(".BTF").is_none();
        if module.imports.contains(FTRACE_CALL) {
            let is_ftrace = |(_, to): &(_, Reference)| matches!(to, Reference::Import(name) if &**name == FTRACE_CALL);
            let lacking = module.functions.iter().filter(|it| {
                !it.name.contains(".cold") && !module.references(&it.range).iter().any(is_ftrace)
            });
            code.untraceable
                .extend(lacking.map(|it| plain_name(&it.name).into()));
        }
        let defined = module.functions.iter().map(|function| &function.name);
        for name in defined.chain(&module.imports).map(|name| plain_name(name)) {
            let fails = match survey.convention(name) {
                Some(Convention::Errno) => Some(FailureStyle::Errno { bytes: 4 }),
                Some(Convention::ErrorPointer) => Some(FailureStyle::ErrPtr),
                Some(Convention::Null) => Some(FailureStyle::Null),
                Some(Convention::Untested) | None => None,
            };
            code.tested_as
                .extend(fails.map(|fails| (name.to_owned(), fails)));
            if let callers @ [_, ..] = survey.tail_callers(name) {
                code.tail_callers.insert(name.to_owned(), callers.to_vec());
            }
        }
    }
    // Some results are passed on untested. Callers test every pointer, so these are statuses.
    for id in stack.functions() {
        let name = plain_name(stack.name(id));
        if !code.tested_as.contains_key(name) && fails_by_itself(stack, id) {
            (code.tested_as).insert(name.into(), FailureStyle::Errno { bytes: 4 });
        }
    }
    for (offset, member) in &stack.layout.operations {
        let function = stack
            .implementations
            .get(offset)
            // A variant, such as that for representors, adds to the name.
            .and_then(|all| all.iter().min_by_key(|&&id| stack.name(id).len()));
        let function = function.map(|&id| plain_name(stack.name(id)).into());
        code.operations.insert(member.to_string(), function);
    }
    code
}

fn fails_by_itself(stack: &Stack, id: FunctionId) -> bool {
    let body = Body::of(&stack.modules[id.module], id.index);
    !failures::find(&body, false, |_| false).own.is_empty()
}
