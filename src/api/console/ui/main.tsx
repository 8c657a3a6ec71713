import 'uplot/dist/uPlot.min.css'
import './styles/theme.css'
import './styles/layout.css'
import './styles/controls.css'
import './styles/tables.css'
import './styles/figures.css'
import { render } from 'preact'
import { App } from './app.js'

const root = document.getElementById('console') ?? document.body
keepFocus(root)
render(<App />, root)

/**
 * A poll can move or remove the element that has the focus, which would send a keyboard back to the
 * top of the page. This gives it back, or else to the nearest part around it that takes focus.
 */
function keepFocus(root: HTMLElement): void {
  let trail: HTMLElement[] = []
  root.addEventListener('focusin', (event) => {
    trail = event.composedPath().filter((it) => it instanceof HTMLElement)
  })
  document.addEventListener('pointerdown', () => {
    trail = []
  })
  new MutationObserver(() => {
    if (document.activeElement !== document.body || !document.hasFocus()) return
    const takesFocus = (element: HTMLElement, depth: number): boolean =>
      element.isConnected && (depth === 0 || element.hasAttribute('tabindex'))
    trail.find(takesFocus)?.focus({ preventScroll: true })
  }).observe(root, { childList: true, subtree: true })
}
