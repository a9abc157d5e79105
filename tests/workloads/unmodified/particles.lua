-- A game's script: particles are born, moved as small tables, named and dropped.
local particles, shown = {}, 0
for frame = 1, 600 do
  for at = 1, 20 do
    particles[#particles + 1] = { name = "spark " .. frame .. "/" .. at, life = 30 + at, place = { x = 0, y = at } }
  end
  local living = {}
  for _, particle in ipairs(particles) do
    particle.life = particle.life - 1
    particle.place = { x = particle.place.x + 1, y = particle.place.y * 0.9 }
    if particle.life > 0 then table.insert(living, particle) end
  end
  particles = living
  shown = shown + #string.format("%d: %s", frame, particles[1].name)
end
print(shown)
