// Finds the line of a user's handler in the stack trace of an error.

/** A frame that a source map has led to a file. The server's own frames are file URLs. */
const scriptFrame = /^ +at (?:[^(\n]* \(|async )?((?:\/|[a-z]:\\).*:\d+):\d+\)?$/gim
const pythonFrame = /^([ |]+File )"(.+)", line (\d+)/gm
const library = /[/\\](node_modules|dist[/\\]server)[/\\]/

/** `FILE:LINE` of the innermost frame that is in a handler in JavaScript or TypeScript. */
export function placeInScript(stack: string): string | undefined {
  const places = [...stack.matchAll(scriptFrame)].map(([, place = '']) => place)
  return places.find((place) => !library.test(place))
}

/** A Python traceback with the paths that `ownPath` gives, and `FILE:LINE` of the innermost of those. */
export function readTraceback(
  traceback: string,
  ownPath: (file: string) => string | undefined,
): { stack: string; place: string | undefined } {
  let place: string | undefined
  const stack = traceback.replace(pythonFrame, (_, start: string, file: string, line: string) => {
    const own = ownPath(file)
    if (own !== undefined) place = `${own}:${line}`
    return `${start}"${own ?? file}", line ${line}`
  })
  return { stack, place }
}
