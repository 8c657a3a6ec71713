import t from 'tap'
import { outliveJob } from '../support/answer-suite.js'
import { serve } from '../support/cli.js'
import { modelFolder } from '../support/files.js'
import {
  asJob,
  handlerTools,
  jobResult,
  jobStatus,
  notes,
  release,
  untilNoted,
  workflowFolder,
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

t.test(
  'a job that kills the server at once fails at the fifth time, and the others finish',
  async (t) => {
    const files = modelFolder('m', { handler, yaml: 'minWorkers: 2' })
    const first = await serve(t, ['m'], { files })
    const [poison, bystander] = [await submit(first, 'poison'), await submit(first, 'bystander')]
    await untilNoted(first, 'poison', 'bystander')
    t.equal((await jobStatus(first, bystander)).status, 'running')
    await first.stop('SIGKILL')
    release(first, 'go')

    const { server, answer } = await outliveJob(t, poison, ['m'], { cwd: first.cwd })
    t.match(answer.body, { code: 500, message: /died 5 times in a row/ })
    t.equal((await jobResult(server, bystander)).text, 'bystander')
    t.equal(count(server, 'poison'), 5)
  },
)

t.test('so does a workflow, though its other branch gets further each time', async (t) => {
  const chain = [1, 2, 3, 4, 5, 6]
  const spec = `dag: {a: [poison, n1], ${chain
    .slice(0, -1)
    .map((n) => `n${n}: [n${n + 1}]`)
    .join(', ')}}`
  const functions = `export const a = () => gate('go').then(() => 0)
    const lines = (word) => readFileSync('notes.txt', 'utf8').split(word).length - 1
    export async function poison() {
      const round = note('poison')
      while (lines('step' + (round + 1)) === 0) await delay(5)
      process.kill(process.pid, 'SIGKILL')
    }
    async function step(n) {
      note('step' + n)
      while (lines('poison') < n) await delay(5)
      return n
    }
    ${chain.map((n) => `export const n${n} = () => step(${n})`).join('\n')}`
  const args = ['--set', 'load_workflows=w', '--disable-token-auth']
  const first = await serve(t, args, { files: workflowFolder('w', spec, functions) })
  const { id } = (await first.run('w', 'x', asJob)).body
  release(first, 'go')
  await first.ended
  const { server, answer } = await outliveJob(t, id, args, { cwd: first.cwd })
  t.match(answer.body, { code: 500, message: /died 5 times in a row/ })
  t.equal(count(server, 'poison'), 5)
})
