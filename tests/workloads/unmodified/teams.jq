# Makes records, round-trips them as text and sums them up by team.
[range(28000) | {id: ., name: "user \(.)", team: "team \(. * 7919 % 500)", scores: [. % 7, . % 11, . % 13]}]
| tojson | fromjson
| group_by(.team)
| map({team: .[0].team, total: (map(.scores | add) | add), names: (map(.name) | join(", "))})
| length
