// The parts of the comparison with TorchServe that need no server.
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { compare, unused } from './interop/torchserve/compare.js'
import { deployments } from './interop/torchserve/deployments/index.js'
import { differences } from './interop/torchserve/differences.js'
import { readRecording } from './interop/torchserve/recordings.js'
import { projectRoot } from './support/files.js'

const read = (path) => readFileSync(join(projectRoot, path), 'utf8')

t.test('the rows of the migration guide are the listed differences', async (t) => {
  const [section] = read('docs/migrating.md').split('\n## Differences\n')[1].split('\n## ')
  const cases = [...section.matchAll(/^\| (.*?) \|/gm)].map(([, cell]) => cell)
  t.strictSame(
    cases.filter((cell) => cell !== 'Case').sort(),
    differences.map(({ id }) => id).sort(),
  )
})

t.test('the development guide counts the recorded calls', async (t) => {
  const names = Object.keys(deployments)
  const responses = names.flatMap((name) => Object.values(readRecording(name)))
  const grpc = responses.filter((response) => 'messages' in response).length
  const counts = `${responses.length - grpc} HTTP and ${grpc} gRPC calls to ${names.length} deployments`
  t.ok(read('docs/development.md').includes(counts), counts)
})

t.test(
  'a gap counts unless a row allows it, and a row counts until it is not needed',
  async (t) => {
    const table = [
      { id: 'dated', anywhere: [{ at: 'headers.date', theirs: undefined, ours: /GMT$/ }] },
      { id: 'kinder', calls: { bad: (response) => ({ ...response, status: 400 }) } },
    ]
    const theirs = { status: 500, headers: {} }
    const ours = { status: 400, headers: { date: 'noon GMT' } }

    const allowed = compare(table, 'bad', theirs, ours)
    t.strictSame([allowed.unlisted, unused(table, allowed.used)], [[], []])

    const elsewhere = compare(table, 'other', theirs, { ...ours, headers: { date: 'noon' } })
    t.strictSame(elsewhere.unlisted, [
      { at: 'status', theirs: 500, ours: 400 },
      { at: 'headers.date', theirs: undefined, ours: 'noon' },
    ])
    t.strictSame(unused(table, elsewhere.used), ['dated: headers.date', 'kinder: bad'])

    const fixed = compare(table, 'bad', theirs, theirs)
    t.strictSame(fixed.unlisted, [{ at: 'status', theirs: 400, ours: 500 }])
  },
)
