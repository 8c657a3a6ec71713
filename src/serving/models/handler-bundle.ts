import { readFile } from 'node:fs/promises'
import { isBuiltin } from 'node:module'
import { basename, dirname } from 'node:path'
import { pathToFileURL } from 'node:url'
import type { Plugin } from 'esbuild'
import { ServeError } from '../../base/core/errors.js'
import { decodeSource, hasUnknownBytes, notUtf8Problem } from '../../base/formats/text-file.js'
import { describeBuildFailure, entryOptions, withEsbuild } from '../../base/system/esbuild.js'
import { packageRoot } from '../../base/system/package.js'

/**
 * Compiles a user's handler and its own modules into one ES module. JavaScript goes this way too,
 * so that it means the same whatever `package.json` happens to lie above the unpacked archive.
 */
export async function bundleHandler(source: string, outfile: string): Promise<void> {
  const sourceUrl = JSON.stringify(pathToFileURL(source).href)
  const entry = await entryOptions(source)
  try {
    await withEsbuild(({ build }) =>
      build({
        ...entry,
        outfile,
        bundle: true,
        platform: 'node',
        format: 'esm',
        target: `node${process.versions.node}`,
        sourcemap: 'inline',
        logLevel: 'silent',
        tsconfigRaw: {},
        banner: {
          js: `const require = process.getBuiltinModule('module').createRequire(${sourceUrl});`,
        },
        plugins: [leavePackagesOut, keepFileLocations],
      }),
    )
  } catch (error) {
    throw new ServeError(
      'INVALID_MODEL',
      'The handler does not compile',
      describeBuildFailure(error),
    )
  }
}

/** Packages may hold native code, so they load from where they are: the archive's, then ours. */
const leavePackagesOut: Plugin = {
  name: 'leave-packages-out',
  setup(build) {
    build.onResolve({ filter: /^[^./]/ }, async ({ path, kind, resolveDir, pluginData }) => {
      if (kind === 'entry-point' || pluginData === 'nested' || isBuiltin(path)) return undefined
      for (const folder of [resolveDir, packageRoot]) {
        const found = await build.resolve(path, { kind, resolveDir: folder, pluginData: 'nested' })
        if (found.errors.length > 0) continue
        const isRequired = kind === 'require-call' || kind === 'require-resolve'
        return { path: isRequired ? found.path : pathToFileURL(found.path).href, external: true }
      }
      return { path, external: true }
    })
  },
}

/** Lets each file find its neighbours as if it had not been moved into the bundle. */
const keepFileLocations: Plugin = {
  name: 'keep-file-locations',
  setup(build) {
    build.onLoad({ filter: /\.[cm]?[jt]s$/ }, async ({ path }) => {
      const text = decodeSource(await readFile(path))
      const loader = path.endsWith('ts') ? 'ts' : 'js'
      if (hasUnknownBytes(text)) {
        // In esbuild each becomes U+FFFD, and only those in comments are dropped.
        const bare = { loader, minifyWhitespace: true, legalComments: 'none' } as const
        const { code } = await build.esbuild.transform(text, bare).catch(() => ({ code: text }))
        if (hasUnknownBytes(code) || /\\uFFFD|\ufffd/.test(code))
          return { errors: [{ text: `${basename(path)}: ${notUtf8Problem}` }] }
      }
      const [file, folder] = [JSON.stringify(path), JSON.stringify(dirname(path))]
      const define = {
        __dirname: folder,
        __filename: file,
        'import.meta.dirname': folder,
        'import.meta.filename': file,
        'import.meta.url': JSON.stringify(pathToFileURL(path).href),
      }
      // A syntax error is left for the bundler, which reports it with its line.
      const contents = await build.esbuild
        .transform(text, { loader, define, sourcefile: path, sourcemap: 'inline' })
        .then(
          ({ code }) => code,
          () => text,
        )
      return { contents, loader }
    })
  },
}
