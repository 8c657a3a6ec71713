// Node takes longer to find and read the server's several hundred modules than to run them. So what
// ships, in dist/server, is dist/src and dist/handlers joined into few files. Most packages stay outside.
import { copyFileSync, readdirSync, rmSync, writeFileSync } from 'node:fs'
import { basename, join, sep } from 'node:path'
import { pathToFileURL } from 'node:url'
import { changedAt, readJson, root } from './project.js'

/** Its path in `dist/`. */
export const serverFolder = 'server'

const [from, to] = [join(root, 'dist/src'), join(root, 'dist', serverFolder)]
const handlerFolder = join(root, 'dist/handlers')
/** Written last, so an interrupted bundle has none. */
const mark = join('dist', serverFolder, '.whole')
/** What is started by its file's name, and so keeps its path. */
const entryPattern = /^(index|cli\/main|runtime\/host\/thread|.*-entry)\.c?js$/
/**
 * The packages that go inside, with their licence files. Whole, zod would cost each worker 15 MB.
 * The others are small, but slow to load from their own files, and each worker loads them.
 */
const inlined = {
  zod: 'LICENSE',
  'fastest-levenshtein': 'LICENSE.md',
  '@petamoriken/float16': 'LICENSE',
}

/**
 * Bundles the compiled server, unless that is up to date.
 * @param {string[]} modules Paths from `dist/src`.
 */
export async function bundleServer(modules) {
  const handlers = readdirSync(handlerFolder, { recursive: true, encoding: 'utf8' }).filter((it) =>
    it.endsWith('.js'),
  )
  const inputs = [
    ...modules.map((it) => join('dist/src', it)),
    ...handlers.map((it) => join('dist/handlers', it)),
    'scripts/setup/bundle-server.js',
    'package-lock.json',
  ]
  if (changedAt(mark) > Math.max(...inputs.map(changedAt))) return
  rmSync(to, { recursive: true, force: true })
  const entries = modules.filter((path) => entryPattern.test(slashed(path)))
  const moduleEntries = entries.filter((path) => path.endsWith('.js'))
  // Apart, so that a worker's code is not cut into all the pieces that the server shares with it.
  const workerEntries = moduleEntries.filter((path) => path.startsWith(`runtime${sep}`))
  const serverEntries = moduleEntries.filter((path) => !workerEntries.includes(path))
  await bundle(from, serverEntries, to)
  await bundle(from, workerEntries, to)
  await bundleHandlers(handlers)
  // Apart, since what it loads on first use would cut the built-in handlers into more pieces.
  await bundle(join(handlerFolder, 'kit'), ['index.js'], join(to, 'kit'))
  for (const path of entries.filter((it) => it.endsWith('.cjs')))
    copyFileSync(join(from, path), join(to, path))
  for (const [name, file] of Object.entries(inlined))
    copyFileSync(join(root, 'node_modules', name, file), join(to, `${basename(name)}-license.txt`))
  writeFileSync(join(root, mark), '')
}

/**
 * Each folder with a `handler.ts` is a built-in handler. Their descriptions go into one JSON file.
 * @param {string[]} modules Paths from `dist/handlers`.
 */
async function bundleHandlers(modules) {
  const names = modules
    .flatMap((it) => /^([^/]+)\/handler\.js$/.exec(slashed(it))?.[1] ?? [])
    .sort()
  const entries = names.map((name) => join(name, 'handler.js'))
  await bundle(handlerFolder, entries, join(to, 'handlers'))
  const descriptions = []
  for (const name of names) {
    const module = await import(pathToFileURL(join(handlerFolder, name, 'description.js')).href)
    descriptions.push({ name, ...module.default })
  }
  writeFileSync(join(to, 'handlers/descriptions.json'), JSON.stringify(descriptions))
}

/**
 * @param {string} folder
 * @param {string[]} entries Paths from `folder`.
 * @param {string} outdir
 */
async function bundle(folder, entries, outdir) {
  const { build } = await import('esbuild')
  const { dependencies } = /** @type {{ dependencies: object }} */ (readJson('package.json'))
  await build({
    absWorkingDir: folder,
    entryPoints: entries.map((path) => join(folder, path)),
    outbase: folder,
    outdir,
    chunkNames: 'parts/[name]-[hash]',
    bundle: true,
    // What is imported on first use still is.
    splitting: true,
    external: Object.keys(dependencies).filter((name) => !(name in inlined)),
    // For the coverage report. The package leaves them out.
    sourcemap: 'external',
    sourcesContent: false,
    platform: 'node',
    format: 'esm',
  })
}

/** @param {string} path */
function slashed(path) {
  return path.replaceAll(sep, '/')
}
