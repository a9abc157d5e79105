//! The `profile` attribute. Use it through the `heapline` crate.

use proc_macro::{Delimiter, Group, TokenStream, TokenTree};

#[proc_macro_attribute]
pub fn profile(arguments: TokenStream, function: TokenStream) -> TokenStream {
    instrument(&arguments, function.clone()).unwrap_or_else(|message| {
        code(&format!("::core::compile_error!({message:?});"))
            .into_iter()
            .chain(function)
            .collect()
    })
}

fn instrument(arguments: &TokenStream, function: TokenStream) -> Result<TokenStream, &'static str> {
    const NOT_A_FUNCTION: &str = "`profile` goes on a function with a body";
    if !arguments.is_empty() {
        return Err(
            "`profile` takes no arguments; for another name or a colour, use `heapline::zone!`",
        );
    }
    let mut tokens: Vec<TokenTree> = function.into_iter().collect();
    let position = |word: &str| {
        tokens
            .iter()
            .position(|token| matches!(token, TokenTree::Ident(ident) if ident.to_string() == word))
    };
    let keyword = position("fn").ok_or(NOT_A_FUNCTION)?;
    if position("async").is_some_and(|at| at < keyword) {
        return Err(
            "a zone cannot be held across `await`; use `#[tracing::instrument]` with `heapline::TracingLayer`",
        );
    }
    // A body that a macro passed on is wrapped in a group without delimiters.
    let Some(TokenTree::Group(body)) = tokens.pop() else {
        return Err(NOT_A_FUNCTION);
    };
    let mut statements = body.stream().into_iter().collect::<Vec<_>>();
    let is_inner_attribute = |tokens: &&[TokenTree]| matches!(tokens, [TokenTree::Punct(a), TokenTree::Punct(b), _] if *a == '#' && *b == '!');
    let start = statements.chunks(3).take_while(is_inner_attribute).count() * 3;
    statements.splice(start..start, code("::heapline::__function_zone!();"));
    let mut timed = Group::new(Delimiter::Brace, statements.into_iter().collect());
    timed.set_span(body.span());
    tokens.push(timed.into());
    Ok(tokens.into_iter().collect())
}

fn code(text: &str) -> TokenStream {
    text.parse().unwrap_or_default()
}
