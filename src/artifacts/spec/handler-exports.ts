import { readFile } from 'node:fs/promises'
import { basename } from 'node:path'
import type { Plugin } from 'esbuild'
import { ServeError } from '../../base/core/errors.js'
import { decodeText } from '../../base/formats/text.js'
import { describeBuildFailure, entryOptions, withEsbuild } from '../../base/system/esbuild.js'

/** The names that a handler file offers, found without running it. Undefined if only a run can tell. */
export function listExports(file: string): Promise<string[] | undefined> {
  return file.endsWith('.py') ? listPythonNames(file) : listModuleExports(file)
}

/** What a Python file may bind a name with, at any depth: a name too many only fails later, at load. */
const pythonBindings = [
  /\bdef[ \t]+(\p{IDC}+)[ \t]*\(/gu,
  /^[ \t]*(\p{IDC}[\p{IDC}, \t]*)(?::[^=\n]*)?=/gmu,
  /^[ \t]*from .* import (\([^)]*|.*)/gm,
]

async function listPythonNames(file: string): Promise<string[] | undefined> {
  const text = decodeText(await readFile(file)).replace(/\\\r?\n/g, ' ')
  if (/^[ \t]*from .* import \*/m.test(text)) return undefined
  return pythonBindings
    .flatMap((pattern) => [...text.matchAll(pattern)])
    .flatMap(([, names]) => names?.match(/\p{IDC}+/gu) ?? [])
}

async function listModuleExports(file: string): Promise<string[] | undefined> {
  const entry = await entryOptions(file)
  const { metafile, outputFiles } = await withEsbuild(({ build }) =>
    build({
      ...entry,
      bundle: true,
      packages: 'external',
      platform: 'node',
      format: 'esm',
      metafile: true,
      write: false,
      logLevel: 'silent',
      tsconfigRaw: {},
      plugins: [readAnyEncoding],
    }),
  ).catch((error: unknown) => {
    const message = `${basename(file)} does not compile`
    throw new ServeError('INVALID_WORKFLOW', message, describeBuildFailure(error))
  })
  const names = Object.values(metafile.outputs).flatMap(({ exports }) => exports)
  // CommonJS shows as a default export, and `export *` from it or from a package is left for run time.
  const hasHiddenNames = outputFiles.some(({ text }) =>
    /^(export \* from|__reExport\()/m.test(text),
  )
  return hasHiddenNames || names.includes('default') ? undefined : names
}

const readAnyEncoding: Plugin = {
  name: 'read-any-encoding',
  setup(build) {
    build.onLoad({ filter: /\.[cm]?[jt]s$/ }, async ({ path }) => ({
      contents: decodeText(await readFile(path)),
      loader: path.endsWith('ts') ? 'ts' : 'js',
    }))
  },
}
