// Records the real TorchServe's answers again. Arguments name deployments; the default is all.
import { startTorchServe } from '../support/torchserve.js'
import { deployments } from './deployments/index.js'
import { loadServices } from './grpc-call.js'
import { play } from './play.js'
import { writeRecording } from './recordings.js'

/** Lends `work` the one thing that the helpers need of a tap test. */
async function withTeardown(work) {
  const steps = []
  try {
    return await work({ teardown: (step) => steps.unshift(step) })
  } finally {
    for (const step of steps) await step()
  }
}

// TorchServe is in a process group of its own, which only an orderly exit ends.
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => process.exit(1))

const names = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(deployments)
if (!names.every((name) => name in deployments)) {
  console.error(`error: The deployments are ${Object.keys(deployments).join(', ')}.`)
  process.exit(2)
}

const services = await withTeardown(loadServices)
for (const name of names) {
  const answers = await withTeardown((t) => {
    const start = (args, folder) => startTorchServe(t, args, folder)
    return play(t, deployments[name], { start, services, hangMs: 5000 })
  })
  writeRecording(name, answers)
  console.log(`${name}: ${Object.keys(answers).length} answers`)
}
