//! Shorter ways to write a demangled Rust or C++ name.

/// A function's name, taken apart.
pub struct Spelling<'a> {
    full: &'a str,
    /// Modules, then the type, then the function. A method's path is that of its type.
    path: Vec<PathPart<'a>>,
    /// Outermost first.
    closures: Vec<Closure<'a>>,
    /// A C++ function's parameters, with their brackets and the qualifiers that follow.
    parameters: &'a str,
}

struct Closure<'a> {
    word: &'static str,
    /// Such as `#2`, where the compiler gave one.
    number: &'a str,
}

struct PathPart<'a> {
    name: &'a str,
    /// The type arguments, with their angle brackets.
    type_arguments: &'a str,
}

/// `Grid::clone` for `<game::world::Grid<f32> as core::clone::Clone>::clone`. Within a run, ask the model
/// for a label instead, which no other function has.
pub fn short_name(function: &str) -> String {
    Spelling::of(function).plain()
}

/// The function that someone wrote, without the closures, lambdas and `async` bodies inside it.
pub fn written_name(function: &str) -> &str {
    let segments = split(function, "::");
    let named = segments
        .iter()
        .take_while(|segment| !segment.starts_with('{'));
    let length: usize = named.map(|segment| segment.len() + "::".len()).sum();
    length
        .checked_sub(2)
        .map_or(function, |end| &function[..end])
}

impl<'a> Spelling<'a> {
    pub fn of(full: &'a str) -> Self {
        let (name, parameters) = name_and_parameters(full);
        let mut spelling = Self {
            full,
            path: Vec::new(),
            closures: Vec::new(),
            parameters,
        };
        if full.contains("::") || name.ends_with('>') && parameters.starts_with('(') {
            // The type that an operator converts to has a path of its own.
            let conversion = operator_at(name).filter(|&at| name[at..].starts_with("operator "));
            let (scope, conversion) = name.split_at(conversion.unwrap_or(name.len()));
            for segment in split(scope, "::").into_iter().chain([conversion]) {
                spelling.read(segment);
            }
        }
        spelling
    }

    /// `Grid::clone`.
    pub fn plain(&self) -> String {
        self.tail(2, false)
    }

    /// `Grid<f32>::clone`.
    pub fn typed(&self) -> String {
        self.tail(2, true)
    }

    /// Ever longer spellings, from the plain one to the full one.
    pub(super) fn ladder(&self) -> Vec<String> {
        let with_modules =
            (2..=self.path.len().min(MOST_SEGMENTS)).map(|segments| self.tail(segments, true));
        let mut ladder = vec![self.plain()];
        ladder.extend(with_modules);
        if !self.path.is_empty() {
            let mark = match self.closures.is_empty() {
                true => without_type_arguments(&without_modules(self.parameters)),
                false => self.closure_marks(true),
            };
            ladder.push(self.last_segments(2, true) + &mark);
        }
        ladder.extend([without_modules(self.full), self.full.to_owned()]);
        ladder
    }

    fn read(&mut self, segment: &'a str) {
        if segment.starts_with('{') {
            let word = match segment.trim_start_matches('{') {
                kind if kind.starts_with("lambda") => "lambda",
                "task}" => "task",
                "handler}" => "handler",
                kind if kind.contains("closure") || kind.contains("async") => "closure",
                _ => return,
            };
            let number = segment.rfind('#').map_or("", |at| &segment[at..]);
            let number = number.trim_end_matches('}');
            self.closures.push(Closure { word, number });
            return;
        }
        let inside = segment
            .strip_prefix('<')
            .and_then(|rest| rest.strip_suffix('>'));
        match (inside, self.path.last_mut()) {
            (Some(inside), None) => self.enter_type(split(inside, " as ")[0]),
            (Some(inside), Some(last)) => match inside.strip_prefix("impl ") {
                Some(rest) => self.enter_type(split(rest, " for ").pop().unwrap_or(rest)),
                None => last.type_arguments = segment,
            },
            // Every lambda's body is its `operator()`.
            _ if !self.closures.is_empty() && segment.starts_with("operator()") => {}
            _ if operator_at(segment) == Some(0) => self.push_operator(segment),
            _ => self.push_generic(segment),
        }
    }

    fn push_operator(&mut self, segment: &'a str) {
        let after_sign = segment["operator".len()..].trim_start_matches('<');
        let arguments = after_sign.find('<').map_or("", |at| &after_sign[at..]);
        let name = &segment[..segment.len() - arguments.len()];
        self.push(name.trim_end(), arguments);
    }

    fn enter_type(&mut self, path: &'a str) {
        self.path.clear();
        match bare_type(path) {
            slice if slice.starts_with('[') => self.push("slice", ""),
            tuple if tuple.starts_with('(') => self.push("tuple", ""),
            path => split(path, "::")
                .into_iter()
                .filter(|segment| !segment.starts_with('{'))
                .for_each(|segment| self.push_generic(segment)),
        }
    }

    fn push_generic(&mut self, segment: &'a str) {
        let name = without_arguments(segment);
        let rest = &segment[name.len()..];
        self.push(
            name,
            if rest.starts_with('<') && rest.ends_with('>') {
                rest
            } else {
                ""
            },
        );
    }

    fn push(&mut self, name: &'a str, type_arguments: &'a str) {
        let name = name.split_once("[abi:").map_or(name, |(name, _)| name);
        if !name.is_empty() {
            self.path.push(PathPart {
                name,
                type_arguments,
            });
            self.closures.clear();
        }
    }

    fn tail(&self, segments: usize, typed: bool) -> String {
        if self.path.is_empty() {
            return self.full.to_owned();
        }
        self.last_segments(segments, typed) + &self.closure_marks(false)
    }

    fn closure_marks(&self, numbered: bool) -> String {
        let mark = |Closure { word, number }: &Closure| {
            format!("::{{{word}{}}}", if numbered { number } else { "" })
        };
        self.closures.iter().take(MOST_CLOSURES).map(mark).collect()
    }

    fn last_segments(&self, segments: usize, typed: bool) -> String {
        let spell = |segment: &PathPart| match typed {
            true => format!(
                "{}{}",
                segment.name,
                without_modules(segment.type_arguments)
            ),
            false => segment.name.to_owned(),
        };
        let names: Vec<String> = self.path[self.path.len().saturating_sub(segments)..]
            .iter()
            .map(spell)
            .collect();
        names.join("::")
    }
}

/// Bounds the work on a name with an absurdly long path.
const MOST_SEGMENTS: usize = 16;
/// Closures that are nested deeper are spelt alike.
const MOST_CLOSURES: usize = 3;

/// Whether a zone is named after a function, rather than in words.
pub(super) fn is_path(name: &str) -> bool {
    let name = without_signature(name);
    split(name, "::").len() > 1 && split(name, " ").len() == 1
}

/// `<Grid<Cell> as Clone>::clone` for `<game::Grid<game::Cell> as core::clone::Clone>::clone`. The path of the
/// function itself stays.
fn without_modules(text: &str) -> String {
    let (mut short, mut depth) = (String::new(), 0usize);
    for piece in text.split_inclusive("::") {
        let opened = piece.matches(['<', '(', '[']).count();
        let closed = piece.matches(['>', ')', ']']).count() - piece.matches("->").count();
        depth = (depth + opened).saturating_sub(closed);
        match piece
            .strip_suffix("::")
            .filter(|start| depth > 0 && start.ends_with(is_word))
        {
            Some(start) => short += start.trim_end_matches(is_word),
            None => short += piece,
        }
    }
    short
}

/// `(map const&, int)` for `(map<int, Mesh> const&, int)`.
fn without_type_arguments(text: &str) -> String {
    let mut depth = 0usize;
    let is_outside = |&letter: &char| {
        let was_outside = depth == 0;
        depth = (depth + usize::from(letter == '<')).saturating_sub(usize::from(letter == '>'));
        was_outside && depth == 0
    };
    text.chars().filter(is_outside).collect()
}

/// Optimisers name their copies of a function differently in each build, and only a build with debug info tells
/// which `async fn` a copy is for.
pub(crate) fn without_clone_suffix(name: &str) -> &str {
    if name.ends_with("_env#0}>") {
        return name.rsplit_once("::<").map_or(name, |(start, _)| start);
    }
    if !name.contains('.') {
        return name;
    }
    let marks = [
        " [clone .",
        ".llvm.",
        ".constprop.",
        ".isra.",
        ".part.",
        ".lto_priv.",
    ];
    &name[..marks
        .iter()
        .filter_map(|mark| name.find(mark))
        .min()
        .unwrap_or(name.len())]
}

pub(super) fn bare_type(mut path: &str) -> &str {
    while let Some(rest) = ["&", "*", "mut ", "const ", "dyn "]
        .iter()
        .find_map(|prefix| path.strip_prefix(prefix))
    {
        path = rest;
    }
    path
}

pub(super) fn without_arguments(segment: &str) -> &str {
    segment.split(['<', '(']).next().unwrap_or(segment)
}

/// Drops a C++ function's parameters, qualifiers and return type.
pub(super) fn without_signature(function: &str) -> &str {
    name_and_parameters(function).0
}

fn name_and_parameters(function: &str) -> (&str, &str) {
    let declarator = function
        .trim_end_matches([' ', '&'])
        .trim_end_matches(" volatile")
        .trim_end_matches(" const");
    if !declarator.ends_with(')') {
        return (function, "");
    }
    let mut depth = 0;
    let opening = declarator.rfind(|c| {
        depth += i32::from(c == ')') - i32::from(c == '(');
        depth == 0
    });
    let (name, parameters) = function.split_at(opening.unwrap_or(declarator.len()));
    let words = split(&name[..operator_at(name).unwrap_or(name.len())], " ");
    // A lambda's path holds the qualifiers of the method around it, as in `Map::find() const::{lambda()#1}`.
    let is_qualifier = |word: &&&str| word.starts_with("const::");
    let kept = 1 + words.iter().skip(1).rev().take_while(is_qualifier).count();
    let start: usize = words[..words.len() - kept]
        .iter()
        .map(|word| word.len() + 1)
        .sum();
    (&name[start..], parameters)
}

/// Where the keyword `operator` first stands in the name's own path, outside all brackets.
fn operator_at(name: &str) -> Option<usize> {
    let pieces = split(name, "operator");
    let mut at = 0;
    pieces.windows(2).find_map(|pair| {
        let found = at + pair[0].len();
        at = found + "operator".len();
        (!name[..found].ends_with(is_word) && !name[at..].starts_with(is_word)).then_some(found)
    })
}

fn is_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// Splits at separators that are outside all brackets. Always gives at least one piece.
pub(super) fn split<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let bytes = text.as_bytes();
    let (mut pieces, mut depth, mut start) = (Vec::new(), 0usize, 0);
    for (at, byte) in bytes.iter().enumerate() {
        match byte {
            b'<' | b'(' | b'[' | b'{' => depth += 1,
            b'>' if bytes[..at].ends_with(b"-") => {}
            b'>' | b')' | b']' | b'}' => depth = depth.saturating_sub(1),
            _ if depth == 0 && at >= start && bytes[at..].starts_with(separator.as_bytes()) => {
                pieces.push(&text[start..at]);
                start = at + separator.len();
            }
            _ => {}
        }
    }
    pieces.push(&text[start..]);
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_names_keep_the_type_and_the_function() {
        for (full, short) in [
            (
                "<game::world::Grid<f32> as core::clone::Clone>::clone",
                "Grid::clone",
            ),
            ("game::world::Grid<alloc::vec::Vec<u8>>::new", "Grid::new"),
            ("<alloc::vec::Vec<game::Foo>>::push", "Vec::push"),
            ("game::spawn::<fn(a::B) -> c::D>", "game::spawn"),
            (
                "game::world::step::{{closure}}::{{closure}}",
                "world::step::{closure}::{closure}",
            ),
            ("game::world::step::{closure#0}", "world::step::{closure}"),
            (
                "serde_json::value::de::<impl serde::de::Deserialize for serde_json::value::Value>::deserialize",
                "Value::deserialize",
            ),
            (
                "<&mut serde_json::de::Deserializer<R> as serde::de::Deserializer>::deserialize_any",
                "Deserializer::deserialize_any",
            ),
            (
                "<[T] as alloc::slice::hack::ConvertVec>::to_vec",
                "slice::to_vec",
            ),
            (
                "void std::vector<int, std::allocator<int> >::_M_realloc_insert<int const&>(int*, int const&)",
                "vector::_M_realloc_insert",
            ),
            (
                "(anonymous namespace)::Mesh::operator<<(int) const",
                "Mesh::operator<<",
            ),
            ("größe::wächst", "größe::wächst"),
            (
                "std::vector<int, std::allocator<int> >* game::make<int>(int)",
                "game::make",
            ),
            ("int* make<Pair<int, int> >(int)", "make"),
            ("game::name[abi:cxx11]()", "game::name"),
            ("game::operators::Sum* game::add<int>(int)", "game::add"),
            ("bool game::operator< <int>(int const&)", "game::operator<"),
            (
                "Flag::operator bool() const volatile",
                "Flag::operator bool",
            ),
            (
                "game::Path::operator std::vector<char>() const",
                "Path::operator std::vector",
            ),
            (
                "auto game::step()::{lambda(auto:1)#3}::operator()<int>(int) const",
                "game::step::{lambda}",
            ),
            (
                "game::Map::find(int) const::{lambda()#1}::operator()() const",
                "Map::find::{lambda}",
            ),
            ("work (app.py:12)", "work (app.py:12)"),
            ("::", "::"),
        ] {
            assert_eq!(short_name(full), short, "{full}");
        }
    }

    #[test]
    fn typed_names_keep_the_arguments_without_their_modules() {
        for (full, typed) in [
            (
                "game::Cache<game::gfx::Texture>::add",
                "Cache<Texture>::add",
            ),
            (
                "<alloc::vec::Vec<alloc::vec::Vec<u8>>>::push",
                "Vec<Vec<u8>>::push",
            ),
            ("game::spawn::<game::Enemy>", "game::spawn<Enemy>"),
            ("a::b::<impl c::Show for d::Map<K>>::show", "Map<K>::show"),
            (
                "<a::Call<fn(u8) -> b::Out> as a::Run>::run",
                "Call<fn(u8) -> Out>::run",
            ),
            ("ns::Pool<int>::take(std::size_t) const", "Pool<int>::take"),
        ] {
            assert_eq!(Spelling::of(full).typed(), typed);
        }
    }

    #[test]
    fn overloads_and_closures_can_be_told_apart_briefly() {
        for (full, brief) in [
            (
                "game::load(std::basic_string<char, std::char_traits<char> > const&, int) const",
                "game::load(basic_string const&, int) const",
            ),
            (
                "game::World::step(float)::{lambda(game::Body&)#2}::operator()(game::Body&) const",
                "World::step::{lambda#2}",
            ),
            ("game::world::step::{closure#1}", "world::step::{closure#1}"),
        ] {
            let ladder = Spelling::of(full).ladder();
            assert!(ladder.iter().any(|label| label == brief), "{ladder:?}");
        }
    }
}
