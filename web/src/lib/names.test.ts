import { expect, test } from "vitest";
import { originOf, shortName, shortNames } from "./names";

test.each([
  ["<game::world::Grid<f32> as core::clone::Clone>::clone", "Grid<f32>::clone", "Grid::clone"],
  ["<alloc::vec::Vec<alloc::vec::Vec<u8>>>::push", "Vec<Vec<u8>>::push", "Vec::push"],
  ["alloc::raw_vec::RawVec<T,A>::grow_one", "RawVec<T,A>::grow_one", "RawVec::grow_one"],
  ["game::spawn::<game::Enemy>", "game::spawn<Enemy>", "game::spawn"],
  ["alloc::slice::<impl [T]>::to_vec", "[T]::to_vec", "[T]::to_vec"],
  ["a::b::<impl c::Show for d::Map<K>>::show", "Map<K>::show", "Map::show"],
  ["<a::Call<fn(u8) -> b::Out> as a::Run>::run", "Call<fn(u8) -> Out>::run", "Call::run"],
  ["game::World::update::{{closure}}::{{closure}}", "World::update {closure}", "World::update {closure}"],
  ["net::serve::{async_fn#0}", "net::serve {async}", "net::serve {async}"],
  ["ns::Pool<int>::take(std::size_t) const", "Pool<int>::take(size_t) const", "Pool::take"],
  ["std::ostream::operator<<(int)", "ostream::operator<<(int)", "ostream::operator<<(int)"],
  ["libc.so.6+0x1234", "libc.so.6+0x1234", "libc.so.6+0x1234"],
])("%s is shortened in stages", (name, generic, plain) => {
  expect(shortNames(name).slice(0, 2)).toEqual([generic, plain]);
});

test("a huge or unbalanced name still gives a short label", () => {
  for (const name of ["x".repeat(100_000), "<".repeat(100_000), "a::".repeat(30_000), ">>>::", ""]) {
    expect(shortName(name).length).toBeLessThanOrEqual(161);
  }
});

test("a method belongs to its type's crate", () => {
  expect(originOf("<game::world::Grid as core::clone::Clone>::clone")).toEqual({ crate: "game", module: "world" });
  expect(originOf("malloc").crate).toBe("");
});
