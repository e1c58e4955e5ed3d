
5bbd8bd7f0769a65}“mVý