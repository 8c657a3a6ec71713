// Runs the commands of docs/migrating.md, in order, on other ports.
import { execFile } from 'node:child_process'
import { copyFileSync, mkdirSync, readFileSync, symlinkSync } from 'node:fs'
import { delimiter, dirname, join } from 'node:path'
import { promisify } from 'node:util'
import t from 'tap'
import { cliPath } from '../support/cli.js'
import { projectRoot, writeFiles } from '../support/files.js'
import { freePort } from '../support/sockets.js'
import { referenceEnvironment, referencePython, runReference } from './support/python.js'

t.test('a deployment is taken over, and then moved to ONNX', async (t) => {
  const page = readFileSync(join(projectRoot, 'docs/migrating.md'), 'utf8')
  const blocks = [...page.matchAll(/^```sh\n(.*?)^```/gms)].map(([, commands]) => commands)
  const { folder: cwd } = await runReference(t, 'deployment.py')
  const ports = { 8080: await freePort(), 8081: await freePort() }
  writeFiles(cwd, {
    'config.properties': [
      `inference_address=http://127.0.0.1:${ports[8080]}`,
      `management_address=http://127.0.0.1:${ports[8081]}`,
      'metrics_address=http://127.0.0.1:0',
      'grpc_inference_port=0',
      'grpc_management_port=0',
      'default_workers_per_model=1',
    ].join('\n'),
  })
  copyFileSync(join(projectRoot, 'test/handlers/data/images/large.jpg'), join(cwd, 'kitten.jpg'))
  mkdirSync(join(cwd, 'bin'))
  symlinkSync(cliPath, join(cwd, 'bin/ortserve'))
  const PATH = [join(cwd, 'bin'), dirname(await referencePython()), process.env.PATH].join(
    delimiter,
  )
  const env = {
    ...process.env,
    ...referenceEnvironment,
    PATH,
    NODE_OPTIONS: '',
    TMPDIR: cwd,
    TEMP: cwd,
  }
  let steps = 0
  const shell = async (commands) => {
    const moved = commands.replace(/localhost:(808[01])/g, (_, port) => `127.0.0.1:${ports[port]}`)
    // To a file, since a server that it starts keeps its output open.
    const output = join(cwd, `output-${steps++}.txt`)
    const script = `exec >${output} 2>&1\n${moved}`
    await promisify(execFile)('sh', ['-ec', script], { cwd, env }).catch(() => {
      throw new Error(`${commands}\n${readFileSync(output, 'utf8')}`)
    })
    return readFileSync(output, 'utf8')
  }
  const answerIn = (output) => JSON.parse(/\{\s*"class [^}]*\}/.exec(output)[0])
  const predict = 'curl -fsS localhost:8080/predictions/resnet18 -T kitten.jpg'

  const [doctor, start, exportIt, compare, switchOver, ...others] = blocks
  t.strictSame(others, [])
  t.match(await shell(doctor), /resnet18\.mar.*Python/s)
  try {
    const before = answerIn(await shell(start))
    await shell(exportIt)
    const after = answerIn(await shell(compare))
    t.strictSame(Object.keys(after), Object.keys(before))
    t.equal(Object.keys(before).length, 5)
    for (const [label, share] of Object.entries(before))
      t.ok(Math.abs(after[label] / share - 1) < 1e-3, label)

    await shell(switchOver)
    t.strictSame(answerIn(await shell(predict)), after)
    await shell('ortserve --stop --foreground')
    t.strictSame(
      answerIn(await shell(start.replace('--start', '--start --set python=none'))),
      after,
      'a restart needs no Python',
    )
  } finally {
    await shell('ortserve --stop --foreground')
  }
})
