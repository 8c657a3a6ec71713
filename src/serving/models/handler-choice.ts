import { existsSync } from 'node:fs'
import { basename, dirname, extname, isAbsolute, join, resolve } from 'node:path'
import { ServeError } from '../../base/core/errors.js'
import { scriptExtensions } from '../../base/core/model-package.js'
import { type PythonHandler, pythonModuleOf } from '../../base/core/python.js'
import type { ModelSpec } from '../../base/core/servable.js'
import { didYouMean } from '../../base/formats/messages.js'
import { isInside } from '../../base/formats/paths.js'
import { builtInHandlerNames, findBuiltInHandler } from '../../base/system/built-in-handlers.js'

export type HandlerChoice =
  | { readonly kind: 'built-in' }
  | { readonly kind: 'script'; readonly source: string }
  | ({ readonly kind: 'python' } & PythonHandler)

const pytorchWeights = /\.(pt2?|pth|bin|safetensors|ckpt|so)$/i

/** Decides, from its name and the model's files, what a handler is. */
export function chooseHandler(spec: ModelSpec, operatorsHandler: string): HandlerChoice {
  const { handler, files, functionName } = spec
  const module = pythonModuleOf(handler)
  const inPython = (...folders: string[]): HandlerChoice => ({
    kind: 'python',
    handler: functionName === undefined ? handler : `${module}:${functionName}`,
    folders: [files.directory, ...folders],
  })
  const hasModule = existsSync(join(files.directory, `${module}.py`))
  const builtIn = findBuiltInHandler(handler)
  if (builtIn !== undefined && !hasModule) {
    const isPyTorch = files.hasModelClass || pytorchWeights.test(files.modelFile ?? '')
    if (isPyTorch && builtIn.isInTorchServe) return inPython()
    if (isPyTorch || files.modelFile === undefined) throw needsOnnx(spec)
    return { kind: 'built-in' }
  }
  const source = findScript(handler, files.directory)
  if (source !== undefined) return { kind: 'script', source }
  if (hasModule) return inPython()
  if (files.runtime === 'LSP') {
    const advice = 'Give the archive a handler in Python, JavaScript or TypeScript.'
    throw new ServeError('INVALID_MODEL', `${handler} is for TorchServe's C++ back end`, advice)
  }
  if (handler === operatorsHandler && isAbsolute(handler) && handler.includes('.py'))
    return inPython(dirname(handler))
  // What is left may be a module that the interpreter has.
  const hint = didYouMean(handler, builtInHandlerNames)
  const isModuleName =
    /^\p{IDC}+(\.\p{IDC}+)*$/u.test(module) && !scriptExtensions.includes(extname(handler))
  const isBareOnnx = /^\w+$/.test(handler) && /\.onnx$/i.test(files.modelFile ?? '')
  if (isModuleName && (handler === 'base_handler' || (hint === '' && !isBareOnnx)))
    return inPython()
  throw new ServeError(
    'INVALID_MODEL',
    `There is no handler ${handler}`,
    `Use a JavaScript, TypeScript or Python file in the archive, or one of ${builtInHandlerNames.join(', ')}.${hint}`,
  )
}

function findScript(handler: string, modelDir: string): string | undefined {
  const names = extname(handler) === '' ? scriptExtensions.map((it) => handler + it) : [handler]
  return names
    .flatMap((name) => [resolve(modelDir, name), join(modelDir, basename(name))])
    .find(
      (path) =>
        scriptExtensions.includes(extname(path)) && isInside(modelDir, path) && existsSync(path),
    )
}

function needsOnnx({ handler, files: { modelFile } }: ModelSpec): ServeError {
  return new ServeError(
    'INVALID_MODEL',
    `The ${handler} handler needs an ONNX model`,
    modelFile === undefined
      ? 'There is no .onnx file. Add one, or name a handler of your own.'
      : `${basename(modelFile)} is not one. Export it with torch.onnx.export, or name a Python handler.`,
  )
}
