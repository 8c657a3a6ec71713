// `serve --watch`, for models with a handler in JavaScript or TypeScript.
import { existsSync, readdirSync, readFileSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { zipOf } from '../support/archives.js'
import { serve, set } from '../support/cli.js'
import { gatedHandler, isRunning, openApi, openGate, until } from '../support/control.js'
import { modelFolder, writeFiles } from '../support/files.js'
import { affine } from '../support/graphs.js'
import { keepCalling, serveWatching } from '../support/watching.js'

const saying = (text) => `export default { handle: (requests) => requests.map(() => '${text}') }`

t.test('a handler given by --handler', async (t) => {
  const handler = `import { word } from './lib/word.js'

    export default {
      handle: (requests: { body: unknown }[], { config }) =>
        requests.map(({ body }) => word(body) + (config.handler?.ending ?? '')),
    }`
  const word = (text) => `export const word = (_: unknown): string => '${text}'`
  const server = await serveWatching(t, ['m.onnx', '--handler', 'code/handler.ts'], {
    files: { 'm.onnx': affine(), 'code/handler.ts': handler, 'code/lib/word.ts': word('one') },
  })
  const answer = async () => (await server.predict('m', 'hi')).text
  await server.logged(/^Watching code\/handler\.ts, code\/lib\/word\.ts\.$/)
  const stop = keepCalling(() => server.predict('m', 'hi'))
  t.equal(await answer(), 'one')

  t.match(await server.save({ 'code/lib/word.ts': word('two') }), /^Reloaded/)
  t.equal(await answer(), 'two', 'a file that it imports')
  await server.saveByRename('code/handler.ts', handler.replace('word(body)', "word(body) + '!'"))
  t.equal(await answer(), 'two!', 'a save by rename, which the staged link does not see')
  await server.save({ 'model-config.yaml': 'handler: { ending: "?" }' })
  t.equal(await answer(), 'two!?', 'a config that was not there before')

  const own = join(server.cwd, 'code')
  const typed = '// A comment.\ninterface Gone {\n  a: 1\n}\n\n'
  for (const [files, error] of [
    [{ 'code/lib/word.ts': `${typed}export const word = (` }, / lib\/word\.ts:6: Unexpected end/],
    [{ 'code/lib/word.ts': `${typed}export * from 'absent'` }, /word\.ts:6: Cannot find package/],
    [
      { 'code/lib/word.ts': `${word('x')}\n${typed}throw new Error('at the top')` },
      `${own}/lib/word.ts:7: at the top`,
    ],
    [
      { 'code/handler.ts': `${typed}export default { handle() {}, initialize() { null.x } }` },
      `${own}/handler.ts:6: Cannot read`,
    ],
    [{ 'model-config.yaml': 'handler: {}\nbatchSize: many' }, /model-config\.yaml:2/],
    [
      { 'model-config.yaml': '', 'code/handler.ts': `${typed}export { default } from '../new.js'` },
      / handler\.ts:6: Could not resolve "\.\.\/new\.js"/,
    ],
  ]) {
    const message = await server.save(files)
    t.match(message, /^Not reloaded/)
    t.match(message, error)
    t.notMatch(message, /unpacked/)
    t.equal(await answer(), 'two!?')
  }
  t.match(await server.save({ 'new.ts': saying('three') }), /^Reloaded/, 'the missing file comes')
  t.equal(await answer(), 'three')
  const seen = await stop()
  t.strictSame(
    seen.filter((it) => !it.startsWith('200 ')),
    [],
    'no request has failed',
  )

  await server.save({
    'new.ts': `${typed}export default { handle() { throw new Error('in a request') } }`,
  })
  await server.predict('m', '')
  const { msg } = await server.logged(/^in a request/)
  t.equal(msg, `in a request (at ${server.cwd}/new.ts:6)`)
  t.strictSame(readdirSync(join(server.cwd, '.ortserve')), ['unpacked'], 'no state is saved')
  t.hasStrict(await server.stop(), { code: 0 })
})

t.test('a served folder', async (t) => {
  const files = modelFolder('m', { handler: gatedHandler })
  const server = await serveWatching(t, ['m', ...set('state_dir=m/state')], {
    files,
    env: { LOG_LOCATION: 'm/logs' },
  })
  const answer = async () => (await server.predict('m', 'hi')).text
  const pid = async () => (await server.describe('m')).workers[0].pid

  await t.test('a request in flight finishes on the earlier handler', async (t) => {
    const earlier = await pid()
    const held = server.predict('m', 'held')
    await server.logged(/^started held/)
    await server.save({ 'm/handler.mjs': saying('new') })
    t.equal(await answer(), 'new')
    openGate(server, 'm')
    t.equal((await held).text, 'held')
    await until(() => !isRunning(earlier))
  })

  await t.test('a burst of saves is one reload, and other files cause none', async (t) => {
    const before = server.reloads()
    writeFiles(server.cwd, { 'm/notes.txt': '', 'm/.handler.mjs.swp': '', 'm/client.mjs': '' })
    const done = server.next(/^Reloaded/)
    for (let count = 0; count <= 20; count++)
      writeFiles(server.cwd, { 'm/handler.mjs': saying(count) })
    await done
    t.equal(await answer(), '20')
    t.equal(server.reloads(), before + 1)
    t.equal(
      server.logs.findLast(({ msg }) => msg?.startsWith('Reloading')).msg,
      'Reloading, for m/handler.mjs.',
    )
  })

  await t.test('a save ends a reload that hangs', async (t) => {
    const hanging = server.next(/^hanging/)
    writeFiles(server.cwd, {
      'm/handler.mjs': `export default { handle() {}, async initialize({ logger }) {
        logger.info('hanging ' + process.pid)
        await new Promise((resolve) => setTimeout(resolve, 10))
        for (;;);
      } }`,
    })
    const stuck = Number((await hanging).msg.split(' ')[1])
    t.equal(await answer(), '20')
    t.match(await server.save({ 'm/handler.mjs': saying('after') }), /^Reloaded/)
    t.equal(await answer(), 'after')
    await until(() => !isRunning(stuck))
  })

  await t.test('a handler that is deleted serves on, and may come back', async (t) => {
    const failed = server.next(/^Not reloaded/)
    rmSync(join(server.cwd, 'm/handler.mjs'))
    t.match((await failed).msg, /no handler handler\.mjs/)
    t.equal(await answer(), 'after')
    await server.saveByRename('m/handler.mjs', saying('back'))
    t.equal(await answer(), 'back')
  })

  await t.test('scaling lasts, and a model with no worker is tried all the same', async (t) => {
    await server.manage('PUT', '/models/m?min_worker=0&max_worker=0&synchronous=true')
    await server.manage('PUT', '/models/m?min_worker=0&max_worker=2&synchronous=true')
    t.match(await server.save({ 'm/handler.mjs': 'throw new Error("no")' }), /^Not reloaded/)
    t.equal(await answer(), 'back')
    await server.save({ 'm/handler.mjs': saying('last') })
    t.hasStrict(await server.describe('m'), { minWorkers: 0, maxWorkers: 2 })
  })

  await t.test('nothing is left behind, on disk or for the next start', async (t) => {
    const unpacked = join(server.cwd, 'm/state/unpacked')
    const [scratch] = readdirSync(unpacked)
    await until(() => readdirSync(join(unpacked, scratch)).length === 1)
    const { records } = JSON.parse(readFileSync(join(server.cwd, 'm/state/snapshot.json'), 'utf8'))
    t.match(records, { length: 1, 0: { versions: { length: 1, 0: { origin: 'config' } } } })
    t.hasStrict(await server.stop(), { code: 0 })
    const again = await serve(t, ['m', ...set('state_dir=m/state')], { cwd: server.cwd })
    t.equal((await again.predict('m', '')).text, 'last')
  })
})

t.test('a state folder inside a model that is staged is not staged with it', async (t) => {
  const server = await serveWatching(t, ['m=.', '--handler', 'h.mjs', ...set('state_dir=state')], {
    files: { 'model.onnx': affine(), 'h.mjs': saying('one') },
  })
  await server.save({ 'h.mjs': 'export default { handle: (_, it) => [it.modelDir] }' })
  const { text: modelDir } = await server.predict('m', '')
  t.ok(existsSync(join(modelDir, 'model.onnx')))
  t.notOk(existsSync(join(modelDir, 'state/unpacked')))
  t.equal(server.reloads(), 1)
})

t.test('with nothing to watch it says so, and watches what is registered later', async (t) => {
  const packed = Object.entries(modelFolder('p', { handler: saying('packed') }))
  const server = await serveWatching(t, ['bare.onnx', 'p.mar', ...openApi], {
    files: {
      'bare.onnx': affine(),
      'p.mar': await zipOf(Object.fromEntries(packed.map(([name, it]) => [name.slice(2), it]))),
      ...modelFolder('late', { handler: saying('one') }),
    },
  })
  t.hasStrict(await server.logged(/nothing to watch/), { level: 'warn' })
  await server.manage('POST', '/models?url=late&initial_workers=1')
  await server.logged(/^Watching late/)
  await server.save({ 'late/handler.mjs': saying('two') })
  t.equal((await server.predict('late', '')).text, 'two')

  const hanging = server.next(/^hanging/)
  writeFiles(server.cwd, {
    'late/handler.mjs': `console.log('hanging'); await new Promise(() => setInterval(() => {}, 99))`,
  })
  await hanging
  t.equal((await server.manage('DELETE', '/models/late')).status, 200, 'even during a reload')
  t.equal((await server.predict('late', '')).status, 404)
  t.hasStrict(await server.stop(), { code: 0 })
})
