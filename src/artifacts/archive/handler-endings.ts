import { scriptExtensions } from '../../base/core/model-package.js'

/** For a message: what an archive may hold as its handler. */
export const handlerEndings = `${scriptExtensions.join(', ')} or .py`

export function isHandlerFile(name: string): boolean {
  return [...scriptExtensions, '.py'].some((ending) => name.endsWith(ending))
}
