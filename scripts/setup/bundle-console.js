import { copyFileSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { changedAt, readJson, root } from './project.js'

/** Its path in the project, and in `dist/`. */
export const consoleFolder = join('src', 'api', 'console', 'ui')

const copied = ['index.html', 'icon.svg']
export const consoleOutputs = [...copied, 'main.js', 'main.css', 'licenses.txt'].map((name) =>
  join(consoleFolder, name),
)

/**
 * Bundles the console for the browser, unless that is up to date.
 * @param {string[]} sources Paths from the project's root.
 */
export async function bundleConsole(sources) {
  const inputs = [...sources, 'package-lock.json', 'scripts/setup/bundle-console.js']
  const madeAt = Math.min(...consoleOutputs.map((output) => changedAt(join('dist', output))))
  if (madeAt > Math.max(...inputs.map(changedAt))) return
  const outdir = join(root, 'dist', consoleFolder)
  const { build } = await import('esbuild')
  const { metafile } = await build({
    absWorkingDir: root,
    entryPoints: [join(consoleFolder, 'main.tsx')],
    outdir,
    bundle: true,
    minify: true,
    format: 'esm',
    target: 'es2023',
    legalComments: 'none',
    banner: { js: '// licenses.txt has the notices of the libraries in this file.' },
    metafile: true,
  })
  for (const name of copied) copyFileSync(join(root, consoleFolder, name), join(outdir, name))
  writeFileSync(join(outdir, 'licenses.txt'), noticesOf(Object.keys(metafile.inputs)))
}

/** @param {string[]} bundled */
function noticesOf(bundled) {
  const names = new Set(
    bundled.flatMap((path) => /node_modules\/((?:@[^/]+\/)?[^/]+)/.exec(path)?.[1] ?? []),
  )
  const notices = []
  for (const name of names) {
    const folder = join('node_modules', name)
    const { version, dependencies = {} } =
      /** @type {{ version: string, dependencies?: object }} */ (
        readJson(join(folder, 'package.json'))
      )
    // A library's own build may have its dependencies inside.
    for (const other of Object.keys(dependencies)) names.add(other)
    notices.push(`${name} ${version}\n\n${readFileSync(join(root, folder, 'LICENSE'), 'utf8')}`)
  }
  return notices.join('\n\n')
}
