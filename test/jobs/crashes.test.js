import t from 'tap'
import { serve } from '../support/cli.js'
import { until } from '../support/control.js'
import { modelFolder } from '../support/files.js'
import {
  asJob,
  handlerTools,
  jobResult,
  jobStatus,
  notes,
  release,
  untilNoted,
} from '../support/workflows.js'

const handler = `${handlerTools}
  export default { async handle(requests) {
    const bodies = requests.map(({ body }) => String(body))
    const tries = note(bodies.join())
    await gate(bodies.includes('hang') ? 'never' : 'go')
    if (bodies.includes('poison') || (bodies.includes('unlucky') && tries === 1)) process.kill(process.pid, 'SIGKILL')
    return bodies
  } }`
const submit = async (server, body) => (await server.predict('m', body, asJob)).body.id
const count = (server, line) => notes(server).filter((it) => it === line).length

t.test('a job outlives its worker, and one that kills workers fails alone', async (t) => {
  const yaml = 'isolation: process\nbatchSize: 2\nmaxBatchDelay: 1000'
  const server = await serve(t, ['m'], { files: modelFolder('m', { handler, yaml }) })
  release(server, 'go')
  const unlucky = await submit(server, 'unlucky')
  t.equal((await jobResult(server, unlucky)).text, 'unlucky')
  t.equal((await jobStatus(server, unlucky)).nodes[0].attempts, 2)

  const [poison, bystander] = [await submit(server, 'poison'), await submit(server, 'bystander')]
  t.equal((await jobResult(server, bystander)).text, 'bystander')
  t.match((await jobResult(server, poison)).body, { code: 507, message: 'Worker died.' })
  t.equal(notes(server).filter((line) => line.includes('poison')).length, 3)
})

t.test('a job that shared a batch with one that hangs is tried again alone', async (t) => {
  const yaml = 'batchSize: 2\nmaxBatchDelay: 1000\nresponseTimeout: 1'
  const server = await serve(t, ['m'], { files: modelFolder('m', { handler, yaml }) })
  release(server, 'go')
  const [hang, bystander] = await Promise.all(['hang', 'bystander'].map((it) => submit(server, it)))
  t.equal((await jobResult(server, bystander)).text, 'bystander')
  t.match((await jobResult(server, hang)).body, { code: 500, detail: /responseTimeout/ })
  t.equal(count(server, 'hang'), 1)
})

t.test('a job that keeps killing the server is given up, and the others finish', async (t) => {
  const files = modelFolder('m', { handler, yaml: 'minWorkers: 2' })
  let server = await serve(t, ['m'], { files })
  const [poison, bystander] = [await submit(server, 'poison'), await submit(server, 'bystander')]
  await untilNoted(server, 'poison', 'bystander')
  await until(async () => (await jobStatus(server, bystander)).status === 'running')
  await server.stop('SIGKILL')
  release(server, 'go')

  const { cwd } = server
  for (let crashes = 1; crashes < 5; crashes++) {
    const end = await serve(t, ['m'], { cwd }).then(
      ({ ended }) => ended,
      () => ({ signal: 'SIGKILL' }),
    )
    t.equal(end.signal, 'SIGKILL')
  }
  server = await serve(t, ['m'], { cwd })
  t.match((await jobResult(server, poison)).body, { code: 500, message: /died 5 times in a row/ })
  t.equal((await jobResult(server, bystander)).text, 'bystander')
  t.equal(count(server, 'poison'), 5)
})
