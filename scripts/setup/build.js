import { chmodSync, existsSync, readdirSync, rmSync } from 'node:fs'
import { join, relative } from 'node:path'
import { assemble } from './assemble.js'
import { bundleConsole, consoleFolder, consoleOutputs } from './bundle-console.js'
import { bundleServer, serverFolder } from './bundle-server.js'
import { readJson, root, runTool } from './project.js'

export const cliPath = join(root, 'dist', serverFolder, 'cli/main.js')

const buildRecord = 'build-info.json'

/** Brings `dist/` up to date. It compiles nothing if no source has changed. */
export async function build() {
  const { include } = /** @type {{ include: string[] }} */ (readJson('tsconfig.json'))
  const forBrowser = listFiles(root, consoleFolder)
  const sources = include
    .flatMap((folder) => listFiles(root, folder))
    .filter((source) => !forBrowser.includes(source))
  const assemblies = sources.filter((source) => source.endsWith('.wat'))
  reconcileOutputs(sources, [...assemblies.map(binaryOf), ...consoleOutputs])
  await runTool('typescript', 'tsc', ['--build'])
  for (const source of assemblies) {
    await assemble(join(root, source), join(root, 'dist', binaryOf(source)))
  }
  await bundleConsole(forBrowser)
  await bundleServer(listFiles(join(root, 'dist/src'), '.').filter(isServerModule))
  chmodSync(cliPath, 0o755)
}

/** @param {string} path From `dist/src`. */
function isServerModule(path) {
  return /\.c?js$/.test(path) && !join('src', path).startsWith(consoleFolder)
}

/** @param {string} source */
function binaryOf(source) {
  return source.replace(/wat$/, 'wasm')
}

/**
 * The compiler neither removes the output of a deleted source, nor notices a deleted output.
 * @param {string[]} sources
 * @param {string[]} otherOutputs
 */
function reconcileOutputs(sources, otherOutputs) {
  const expected = new Set(
    sources
      .filter((source) => /(?<!\.d)\.c?[jt]s$/.test(source))
      .flatMap((source) =>
        ['.$1js', '.$1js.map', '.d.$1ts'].map((ending) => source.replace(/\.(c?)[jt]s$/, ending)),
      ),
  )
  const dist = join(root, 'dist')
  const present = new Set(listFiles(dist, '.').filter((it) => !it.startsWith(serverFolder)))
  const isWhole = [...expected].every((output) => present.has(output))
  if (isWhole) expected.add(buildRecord)
  for (const output of otherOutputs) expected.add(output)
  for (const output of present) if (!expected.has(output)) rmSync(join(dist, output))
}

/**
 * @param {string} base
 * @param {string} folder
 * @returns {string[]} Paths from `base`.
 */
function listFiles(base, folder) {
  if (!existsSync(join(base, folder))) return []
  return readdirSync(join(base, folder), { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => relative(base, join(entry.parentPath, entry.name)))
}
