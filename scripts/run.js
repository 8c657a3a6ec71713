// Every npm script. It runs before anything is installed or built, so it is plain JavaScript.
import { getPriority, setPriority } from 'node:os'
import { pathToFileURL } from 'node:url'
import { build, cliPath } from './setup/build.js'
import { consoleFolder } from './setup/bundle-console.js'
import { bundleRuntime } from './setup/bundle-runtime.js'
import { install } from './setup/install.js'
import { ProgramFailed, runNode, runTool } from './setup/project.js'

/** @typedef {(args: string[]) => Promise<unknown>} Task */

/** @type {Record<string, Task>} */
const tasks = {
  build,
  prepare: afterBuild(async () => bundleRuntime()),
  start: afterBuild(serve),
  test: afterBuild((args) => runOfflineSuite('test', args)),
  'test:long': afterBuild((args) => runOfflineSuite('test/long', ['--timeout=900', ...args])),
  'test:interop': afterBuild(runInteropSuite),
  // One at a time, since it measures speed.
  'test:gpu': afterBuild((args) =>
    runSuite('test/gpu', ['--timeout=900', '--jobs=1', '--reporter=tap', ...args]),
  ),
  'record:torchserve': afterBuild((args) => runNode('test/interop/torchserve/record.js', args)),
  bench: afterBuild((args) => runNode('dist/bench/main.js', args)),
  'bench:gpu': afterBuild((args) => runNode('dist/bench/gpu/main.js', args)),
  'bench:peers': afterBuild((args) => runNode('dist/bench/peers/main.js', args)),
  'bench:generation': afterBuild((args) => runNode('dist/bench/peers/generation/main.js', args)),
  chaos: afterBuild((args) => runNode('dist/bench/chaos/main.js', args)),
  lint: (args) => runTool('@biomejs/biome', 'biome', ['check', '--error-on-warnings', ...args]),
  format: (args) => runTool('@biomejs/biome', 'biome', ['check', '--write', ...args]),
  typecheck,
}

/**
 * @param {Task} task
 * @returns {Task}
 */
function afterBuild(task) {
  return (args) => build().then(() => task(args))
}

/**
 * The console is a project of its own, since it has the browser's globals and not Node's.
 * @param {string[]} args
 */
async function typecheck(args) {
  for (const project of ['.', consoleFolder]) {
    const flags = ['--project', project, '--noEmit', '--incremental', 'false']
    await runTool('typescript', 'tsc', [...flags, ...args])
  }
}

/**
 * In this process, so that the server itself gets the signals.
 * @param {string[]} args
 */
function serve(args) {
  process.argv = [process.execPath, cliPath, 'serve', ...args]
  return import(pathToFileURL(cliPath).href)
}

/**
 * @param {string} folder
 * @param {string[]} args
 */
async function runSuite(folder, args) {
  // Only now, since it needs the installed packages.
  const { runTests } = await import('./run-tests.js')
  await runTests(folder, args)
}

/**
 * For tests that reach no other machine.
 * @param {string} folder
 * @param {string[]} args
 */
function runOfflineSuite(folder, args) {
  // Node would parse these certificates in each of the several hundred processes that tests start.
  delete process.env.NODE_EXTRA_CA_CERTS
  return runSuite(folder, args)
}

/**
 * The first run downloads programs and models.
 * @param {string[]} args
 */
function runInteropSuite(args) {
  // A server exports and quantizes at this priority. At a higher one, the other files would starve it.
  setPriority(Math.max(getPriority(), 10))
  return runSuite('test/interop', ['--timeout=900', ...args])
}

process.env.ORT_DISABLE_TELEMETRY = '1'
const [name = '', ...args] = process.argv.slice(2)
try {
  const task = tasks[name]
  if (task === undefined) throw new Error(`The tasks are ${Object.keys(tasks).join(', ')}.`)
  await install()
  await task(args)
} catch (error) {
  if (error instanceof ProgramFailed) process.exit(error.exitCode)
  console.error(`error: ${error instanceof Error ? error.message : error}`)
  process.exit(1)
}
