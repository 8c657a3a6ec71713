// Runs the README's commands. Its workflow is in text-models.test.js, and its install in install.test.js.
import { cpSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { channelMeans } from '../handlers/support/image-models.js'
import { anyPortSettings, cliPath, runCli, serve } from '../support/cli.js'
import { projectRoot, tempFolder, writeFiles } from '../support/files.js'
import { affine } from '../support/graphs.js'
import { run } from './support/programs.js'

const readme = readFileSync(join(projectRoot, 'README.md'), 'utf8').replace(
  /^## A workflow.*?(?=^## )/ms,
  '',
)
const blocksOf = (language) =>
  [...readme.matchAll(new RegExp(`\`\`\`${language}\\n(.*?)\`\`\``, 'gs'))].map((it) => it[1])

/** Each with the pieces of the output that the comment below it shows. */
const commands = [
  ...blocksOf('sh')
    .join('')
    .matchAll(/^([^#\n]+?)(?: +#.*)?\n(?:# (.*))?/gm),
].map(([, line, shown = '']) => ({ line, shown: shown.split('...').filter(Boolean) }))
const take = (pattern) =>
  commands.filter((it) => pattern.test(it.line)).map((it) => Object.assign(it, { isRun: true }))
const argsOf = ({ line }) => line.split(' ').slice(1)
const shell = async (line, cwd) =>
  (await run('sh', ['-c', line], { cwd, env: { no_proxy: '127.0.0.1' } })).stdout

function requireShown(t, { line, shown }, output) {
  t.strictSame(
    shown.filter((piece) => !output.includes(piece)),
    [],
    line,
    { output },
  )
}

t.test("the clone's own server answers, and takes a new version", async (t) => {
  const cwd = tempFolder(t)
  for (const name of ['config.properties', 'model-store', 'workflow-store'])
    cpSync(join(projectRoot, name), join(cwd, name), { recursive: true })
  const server = await serve(t, [], { cwd })
  for (const curl of take(/^curl /))
    requireShown(
      t,
      curl,
      await shell(curl.line.replace('http://127.0.0.1:8080', server.inference), cwd),
    )
  for (const text of blocksOf('yaml')) writeFiles(cwd, { [/^# (.*)/.exec(text)[1]]: text })
  const [deploy] = take(/^ortserve deploy/)
  // With no traffic, the rollout would wait for it.
  writeFiles(cwd, { [argsOf(deploy)[1]]: `${blocksOf('yaml')[0]}rollout: {maxSeconds: 0}` })
  requireShown(
    t,
    deploy,
    (await runCli([...argsOf(deploy), '--url', server.management], { cwd })).stdout,
  )
})

t.test('each way to serve a model prints a curl line that works', async (t) => {
  const files = {
    'model.onnx': affine(),
    'resnet.onnx': channelMeans,
    'index_to_name.json': ['red', 'green', 'blue'],
  }
  for (const command of take(/^ortserve serve /)) {
    // With no Python on the PATH.
    const server = await serve(t, argsOf(command).slice(1), { files, env: { PATH: '' } })
    const [curl] = /curl .*/.exec((await server.logged(/curl /)).msg)
    t.equal(
      await shell(`${curl} -s -o /dev/null -w '%{http_code}'`, server.cwd),
      '200',
      command.line,
      { curl },
    )
    await server.stop()
  }
})

t.test('a TorchServe deployment is examined, and started', async (t) => {
  const ports = anyPortSettings.join('\n')
  const cwd = tempFolder(t, { 'config.properties': ports, 'model_store/affine.onnx': affine() })
  const [doctor, start, stop] = take(/^ortserve (doctor|--start|--stop)\b/)
  t.match(await runCli(argsOf(doctor), { cwd }), { code: 0, stdout: /affine/ })
  const options = { cwd, env: { TMPDIR: cwd } }
  t.teardown(() => runCli(['--stop'], options))
  // The server keeps its starter's output open.
  await run(
    'sh',
    ['-c', `"$@" > log 2>&1`, 'sh', process.execPath, cliPath, ...argsOf(start)],
    options,
  )
  t.match(readFileSync(join(cwd, 'log'), 'utf8'), 'Model server started.')
  t.hasStrict(await runCli(argsOf(stop), options), { code: 0 })
})

t.test('no command is left out, and each has help with an example', async (t) => {
  t.strictSame(
    commands.filter(({ isRun }) => !isRun).map(({ line }) => line),
    ['npm start', 'npm test'],
  )
  const { stdout } = await runCli(['--help'])
  const names = stdout
    .split('Commands:')[1]
    .split('\n\n')[0]
    .match(/(?<=^ {2})[a-z-]+/gm)
    .filter((it) => it !== 'help')
  t.ok(names.length >= 9)
  for (const name of names)
    t.match((await runCli([name, '--help'])).stdout, new RegExp(`Example.*ortserve ${name}`, 's'))
})
