import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { readJson, root } from './project.js'

const runtime = 'node_modules/onnxruntime-node'

/**
 * Readies the runtime to travel inside our package. Its install script would download the CUDA
 * provider on a user's machine, and fail the install where that is out of reach.
 */
export function bundleRuntime() {
  const manifestPath = join(runtime, 'package.json')
  const { scripts: _, ...manifest } = /** @type {{ scripts?: object }} */ (readJson(manifestPath))
  writeFileSync(join(root, manifestPath), `${JSON.stringify(manifest, null, 2)}\n`)
  // What "ortserve install-cuda" put in this checkout stays out of the package.
  writeFileSync(join(root, runtime, 'bin/.npmignore'), 'libonnxruntime_providers_*\n.staging-*\n')
}
