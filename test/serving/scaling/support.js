// Bursts of requests, and what the server decides about them.
import { serve } from '../../support/cli.js'
import { openGate, statesOf, until, untilQueued } from '../../support/control.js'
import { modelFolder } from '../../support/files.js'

export const movesOf = ({ logs }, name) =>
  logs.filter(({ model, to }) => model === name && to !== undefined).map(({ to }) => to)
export const countOf = async (server, name) => (await server.describe(name)).workers.length
export const range = (min, max, more = '') => `minWorkers: ${min}\nmaxWorkers: ${max}\n${more}`
export const many = (count, send) => Promise.all(Array.from({ length: count }, send))

/** On a crowded machine, a thread that waits for a core looks as if it computed. */
export const manyCores = ['--set', 'cpu_budget=1000']

/** Resolves with the log's line. The range comes last, so that the demand is all there however slowly it arrives. */
export async function scaleForBurst(t, handler, size, maxWorkers, args) {
  const server = await serve(t, ['m', ...args], {
    files: modelFolder('m', { handler, yaml: range(1, 1, 'jobQueueSize: 200') }),
  })
  const responses = many(size, () => server.predict('m', 'x'))
  await untilQueued(server, 'm', size - 1)
  await server.manage('PUT', `/models/m?min_worker=1&max_worker=${maxWorkers}`)
  const { msg, to } = await server.logged(/^Scaling/)
  await until(async () => (await statesOf(server, 'm')) === Array(to).fill('busy').join())
  openGate(server, 'm')
  t.strictSame(new Set((await responses).map(({ status }) => status)), new Set([200]))
  t.strictSame(movesOf(server, 'm'), [to], 'in one decision')
  return msg
}
