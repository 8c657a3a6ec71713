// How responses are kept, and poison jobs given up, with either job store.
import { once } from 'node:events'
import { connect } from 'node:net'
import { call, serve } from './cli.js'
import { until } from './control.js'
import { modelFolder } from './files.js'
import { asJob, handlerTools, jobResult, jobStatus, notes, release, withKey } from './workflows.js'

/** Answers with as many bytes as the body begins with, once the gate is open. */
export const sized = modelFolder('m', {
  handler: `${handlerTools} export default { async handle([{ body }]) {
    note(body.slice(0, 9))
    await gate('go')
    return ['x'.repeat(parseInt(body))]
  } }`,
})

/** Asks for a response, and resets the connection once it has begun to come. */
async function breakOffFetch(server, id) {
  const socket = connect(new URL(server.inference).port, '127.0.0.1')
  socket.write(`GET /jobs/${id}/result HTTP/1.1\r\nhost: localhost\r\n\r\n`)
  await once(socket, 'readable')
  await once(socket.resetAndDestroy(), 'close')
}

/** Resolves with the server and the ids of eight fetched jobs, oldest first. */
export async function testKeptAnswers(t, env) {
  const args = ['m', '--set', 'job_results_size=100000']
  let server = await serve(t, args, { files: sized, env })
  const submit = (body = '30000') => server.predict('m', body, asJob)
  const finished = (id) => until(async () => (await jobStatus(server, id)).finishedAt)
  const ids = []
  for (let count = 0; count < 8; count++) ids.push((await submit()).body.id)
  release(server, 'go')
  for (const id of ids) await finished(id)
  const rejected = await submit()
  t.match(rejected.body, {
    code: 503,
    detail: /take 248192 bytes.*job_results_size.*Fetch responses/,
  })
  t.equal(rejected.headers.get('retry-after'), '1')

  for (const id of ids.slice(0, 5)) await breakOffFetch(server, id)
  for (const id of ids.slice(5)) t.equal((await jobResult(server, id)).text.length, 30_000)
  await server.stop()
  server = await serve(t, args, { cwd: server.cwd, env })
  t.match((await submit()).body, { detail: /take 155120 bytes/ }, 'a broken fetch is no fetch')
  for (const id of ids.slice(0, 5)) t.equal((await jobResult(server, id)).text.length, 30_000)

  for (const key of 'abcde')
    t.equal((await server.predict('m', '30000', withKey(key))).status, 200, 'waiting is fetching')
  const statuses = []
  for (let count = 0; count < 4; count++) {
    const { status, body } = await submit()
    statuses.push(status)
    if (status === 202) await finished(body.id)
  }
  t.strictSame(statuses, [202, 202, 202, 503], 'the size of earlier responses is expected again')
  t.equal(notes(server).length, 16)
  return { server, ids }
}

/** Starts servers until one lives to give the job's response. */
export async function outliveJob(t, id, args, options) {
  for (;;) {
    try {
      const server = await serve(t, args, options)
      const headers = { prefer: 'wait=170' }
      return { server, answer: await call(`${server.inference}/jobs/${id}/result`, { headers }) }
    } catch (error) {
      if (!/fetch failed|SIGKILL/.test(error.message)) throw error
    }
  }
}
