// What the browser keeps of one account's work on one problem.

export class Drafts {
  constructor(account, problem) {
    this.prefix = `kh 1 ${JSON.stringify([account, problem])} `;
  }

  get(name) {
    try {
      return localStorage.getItem(this.prefix + name);
    } catch {
      return null;
    }
  }

  /** A null `text` removes it. Gives false if the browser's storage is full or turned off. */
  set(name, text) {
    try {
      if (text === null) localStorage.removeItem(this.prefix + name);
      else localStorage.setItem(this.prefix + name, text);
      return true;
    } catch {
      return false;
    }
  }

  /** Moves in what was written before signing in. One that would replace a draft stays where it is. */
  adopt(other, names) {
    for (const name of names) {
      const text = other.get(name);
      if (text !== null && this.get(name) === null && this.set(name, text)) other.set(name, null);
    }
  }

  /** Calls back with the name of whatever another tab changes. */
  watch(changed) {
    addEventListener("storage", ({ key }) => key?.startsWith(this.prefix) && changed(key.slice(this.prefix.length)));
  }
}
