// Makes the calls whose answers were recorded from the real TorchServe, and compares ours.
import t from 'tap'
import { serve } from '../support/cli.js'
import { compare, unused } from './torchserve/compare.js'
import { deployments } from './torchserve/deployments/index.js'
import { differences } from './torchserve/differences.js'
import { loadServices } from './torchserve/grpc-call.js'
import { play } from './torchserve/play.js'
import { readRecording } from './torchserve/recordings.js'

const services = await loadServices(t)
const needed = new Set()

t.jobs = 3
await Promise.all(
  Object.entries(deployments).map(([name, deployment]) =>
    t.test(`the "${name}" deployment answers as on TorchServe`, async (t) => {
      const start = (args, cwd) => serve(t, args, { cwd, ports: [] })
      const responses = await play(t, deployment, { start, services })
      const recording = readRecording(name)
      t.strictSame(Object.keys(responses), Object.keys(recording), 'the recording has these calls')
      for (const [call, theirs] of Object.entries(recording)) {
        const { unlisted, used } = compare(differences, `${name}: ${call}`, theirs, responses[call])
        t.strictSame(unlisted, [], call)
        for (const part of used) needed.add(part)
      }
    }),
  ),
)

t.test('every listed difference still occurs', async (t) => {
  t.strictSame(unused(differences, needed), [])
})
