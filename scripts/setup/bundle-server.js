// Node takes longer to find and read the server's several hundred modules than to run them. So what
// ships, in dist/server, is dist/src joined into few files. Packages are left as they are.
import { copyFileSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join, relative, sep } from 'node:path'
import { changedAt, root } from './project.js'

/** Its path in `dist/`, beside `src`, so that paths from a module to the rest of the package hold. */
export const serverFolder = 'server'

const [from, to] = [join(root, 'dist/src'), join(root, 'dist', serverFolder)]
/** Written last, so an interrupted bundle has none. */
const mark = join('dist', serverFolder, '.whole')
/** What is started by its file's name, and so keeps its path. */
const entryPattern = /^(index|cli\/main|runtime\/thread-load|.*-entry)\.c?js$/

/**
 * Bundles the compiled server, unless that is up to date.
 * @param {string[]} modules Paths from `dist/src`.
 */
export async function bundleServer(modules) {
  const inputs = [...modules.map((it) => join('dist/src', it)), 'scripts/setup/bundle-server.js']
  if (changedAt(mark) > Math.max(...inputs.map(changedAt))) return
  rmSync(to, { recursive: true, force: true })
  const entries = modules.filter((path) => entryPattern.test(slashed(path)))
  const { build } = await import('esbuild')
  await build({
    absWorkingDir: from,
    entryPoints: entries.filter((path) => path.endsWith('.js')).map((path) => join(from, path)),
    outbase: from,
    outdir: to,
    chunkNames: 'parts/[name]-[hash]',
    bundle: true,
    // What is imported on first use still is.
    splitting: true,
    packages: 'external',
    platform: 'node',
    format: 'esm',
    plugins: [keepModuleUrls],
  })
  for (const path of entries.filter((it) => it.endsWith('.cjs')))
    copyFileSync(join(from, path), join(to, path))
  writeFileSync(join(root, mark), '')
}

/**
 * Wherever a module's code lands, its `import.meta.url` is the place that it would have had.
 * @type {import('esbuild').Plugin}
 */
const keepModuleUrls = {
  name: 'keep-module-urls',
  setup(build) {
    const folder = `/dist/${serverFolder}/`
    const base = `import.meta.url.slice(0, import.meta.url.lastIndexOf('${folder}'))`
    build.onLoad({ filter: /\.js$/ }, ({ path }) => {
      const url = `(${base} + '${folder}${slashed(relative(from, path))}')`
      // In quotes, it is the text that users' handlers are compiled with.
      return { contents: readFileSync(path, 'utf8').replace(/(?<!')import\.meta\.url/g, url) }
    })
  },
}

/** @param {string} path */
function slashed(path) {
  return path.replaceAll(sep, '/')
}
