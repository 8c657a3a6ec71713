// `serve --watch`, for Python handlers and for workflows.
import { existsSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { set } from '../support/cli.js'
import { isRunning, until } from '../support/control.js'
import { modelFolder } from '../support/files.js'
import { affine } from '../support/graphs.js'
import { keepCalling, serveWatching } from '../support/watching.js'

const handler = `import os
from words.main import word

def handle(data, context):
    if data is None:
        return None
    with open(os.path.join(context.system_properties["model_dir"], "ending.txt")) as file:
        return [word(data) + file.read() + context.model_yaml_config.get("mark", "")]
`
const word = (text) => `def word(data):\n    return ${text}\n`

const layouts = {
  'in a served folder': {
    args: ['m'],
    files: modelFolder('m', { python: handler, yaml: 'mark: ""' }),
  },
  'given by --handler': {
    args: ['m.onnx', '--handler', 'm/handler.py', '--extra-files', 'm'],
    files: { 'm.onnx': affine(), 'm/handler.py': handler, 'm/model-config.yaml': 'mark: ""' },
  },
}

for (const [title, { args, files }] of Object.entries(layouts)) {
  t.test(`a Python handler ${title}`, async (t) => {
    const server = await serveWatching(t, [...args, ...set('default_workers_per_model=1')], {
      files: { ...files, 'm/words/main.py': word('"one"'), 'm/ending.txt': '.' },
    })
    const answer = async () => (await server.predict('m', 'hi')).text
    const path = join(server.cwd, 'm/words/main.py')
    const stop = keepCalling(() => server.predict('m', 'hi'))
    t.equal(await answer(), 'one.')
    await server.save({ 'm/words/main.py': word('"two"') })
    t.equal(await answer(), 'two.', 'a save of the same size, which bytecode could hide')
    await server.save({ 'm/model-config.yaml': 'mark: "!"' })
    t.equal(await answer(), 'two.!')

    t.match(await server.save({ 'm/words/main.py': '\n\ndef word(:' }), /^Not .*main\.py, line 3/)
    const { msg, stack } = await server.logged(/^The handler failed to load/)
    t.equal(msg, `The handler failed to load. (at ${path}:3)`)
    t.notMatch(stack, /unpacked/)
    t.strictSame(
      (await stop()).filter((it) => !it.startsWith('200 ')),
      [],
    )

    const [{ pid }] = (await server.describe('m')).workers
    process.kill(pid, 'SIGKILL')
    await server.logged(/is lost/)
    t.equal(await answer(), 'two.!', 'a worker that restarts has the code that worked')

    t.match(await server.save({ 'm/words/main.py': 'from more import word' }), /no module more/)
    t.match(await server.save({ 'm/more.py': `\n${word('1 / 0')}` }), /^Reloaded/)
    await answer()
    t.equal(
      (await server.logged(/^ZeroDivisionError/)).msg,
      `ZeroDivisionError: division by zero (at ${server.cwd}/m/more.py:3)`,
    )
    t.equal(server.reloads(), 5, 'one for each save')
    t.notOk(existsSync(join(server.cwd, 'm/__pycache__')))
    t.hasStrict(await server.stop(), { code: 0 })
    t.ok(existsSync(join(server.cwd, 'm/ending.txt')), "the user's files outlast their links")
  })
}

t.test('a workflow', async (t) => {
  const functions = `import { mark } from '../shared/mark.js'
    export const first = () => 'a' + mark
    export const second = ({ body }) => body + 'b'
    export const third = ({ body }) => body + 'c'`
  const node = (text) =>
    `export default { handle: (requests) => requests.map(({ body }) => body + '${text}') }`
  const server = await serveWatching(t, set('load_workflows=w'), {
    files: {
      'w/workflow.yaml': 'dag: { first: [second] }',
      'w/handler.ts': functions,
      'shared/mark.ts': "export const mark = '1'",
      ...modelFolder('node', { handler: node('m') }),
    },
    ports: set(
      ...['inference', 'management', 'metrics'].map((it) => `${it}_address=http://127.0.0.1:0`),
      'enable_grpc_api=false',
      'disable_token_authorization=true',
    ),
  })
  const answer = async () => (await server.run('w', 'hi')).text
  const [{ pid }] = (await server.describe('w__first')).workers
  const stop = keepCalling(() => server.run('w', 'hi'))
  t.equal(await answer(), 'a1b')
  await server.save({ 'shared/mark.ts': "export const mark = '2'" })
  t.equal(await answer(), 'a2b', 'an import from outside its folder')
  await until(() => !isRunning(pid))
  await server.saveByRename(
    'w/workflow.yaml',
    'models: { m: { url: ../node } }\ndag: { first: [third], third: [m] }',
  )
  t.equal(await answer(), 'a2cm', 'the spec')
  t.equal((await server.predict('w__second', '')).status, 404)
  await server.save({ 'node/handler.mjs': node('n') })
  t.equal(await answer(), 'a2cn', "a model node's handler")

  for (const [files, error] of [
    [{ 'w/handler.ts': `${functions}\nexport {` }, /handler\.ts:5: /],
    [{ 'w/handler.ts': `${functions}\nthrow new Error('no')` }, `${server.cwd}/w/handler.ts:5`],
    [{ 'w/handler.ts': `${functions}\nprocess.kill(process.pid, 'SIGKILL')` }, /SIGKILL/],
    [{ 'w/handler.ts': functions, 'w/workflow.yaml': '\ndag: { first: [thrd] }' }, /yaml:2/],
  ]) {
    t.match(await server.save(files), error)
    t.equal(await answer(), 'a2cn')
  }
  await server.save({ 'w/workflow.yaml': 'dag: { first: [third] }' })
  t.equal(await answer(), 'a2c')
  t.strictSame(
    (await stop()).filter((it) => !it.startsWith('200 ')),
    [],
    'no run has failed',
  )
  t.equal(server.reloads(), 8)
  t.hasStrict(await server.stop(), { code: 0 })
})
